"""Check that the model's outputs are what we take them for, on the first inputs and labels."""

from collections.abc import Callable

import torch
from torch import Tensor

from neurogauge.models.execution.observed_model import ObservedModel

INPUTS = 256
_NOT_CLASSES = {
    "embedding": "Its outputs are an embedding, in which no single number is the answer.",
    "multilabel": "It is a multi-label model, whose highest output is not its whole answer.",
    "regression": "It is a regression: give --task regression and a --tolerance.",
}
_OVERRULE = "If they are the scores of classes after all, give --output logits."

# Runs the model on up to `INPUTS` inputs, and gives its logits and any labels, as they are stored.
Sample = Callable[[], tuple[Tensor, Tensor | None]]


def why_not_classes(runner: ObservedModel, sample: Sample) -> str:
    """Why the highest output is not the model's answer; empty if it is."""
    model = runner.model
    if runner.classes is None or model.output is not None:
        return ""
    if model.published_task in _NOT_CLASSES:
        return f"{_NOT_CLASSES[model.published_task]} {_OVERRULE}"
    if runner.plan.output.embedding and not (model.classes or model.published_classes):
        logits, labels = sample()
        if labels is None or not _beats_chance(logits, labels):
            return f"{_NOT_CLASSES['embedding']} {_OVERRULE}"
    return ""


def why_ambiguous(runner: ObservedModel, sample: Sample) -> str:
    """A single number is a logit, split at 0, or a probability, split at a half."""
    single = runner.classes is not None and runner.plan.layers[-2].shape == (1,)
    if not single or runner.model.output is not None or runner.plan.output.form != "logits":
        return ""
    if not _could_be_probabilities(runner.forward(runner.pair)[:, 1]):
        return ""
    values = sample()[0][:, 1]
    if len(values) < 8 or not _could_be_probabilities(values):
        return ""
    if not values.min() < 0.5 < values.max():
        return ""
    return (
        f"The model's one output spans {values.min():.3g} to {values.max():.3g} on the first "
        f"{len(values)} inputs. As a logit it would always mean class 1, so it may be a "
        "probability. Say which with --output probabilities or --output logits."
    )


def _could_be_probabilities(values: Tensor) -> bool:
    return bool(values.min() >= -1e-3 and values.max() <= 1 + 1e-3)


def _beats_chance(logits: Tensor, labels: Tensor) -> bool:
    if labels.ndim != 1:
        return False
    right = (logits.argmax(1).cpu() == labels).double().mean()
    return bool(right > max(0.1, 3 / logits.shape[1])) or torch.equal(
        logits.argmax(1).cpu(), labels
    )
