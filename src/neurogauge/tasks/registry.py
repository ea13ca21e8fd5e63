"""What it means for a model's output to be right."""

import torch
from torch import Tensor
from torch.nn import functional as F

from neurogauge.runtime.errors import InputError, unknown


class Classification:
    """Labels are class numbers, and the highest logit is the answer."""

    tolerance: float | None = None

    def predictions(self, outputs: Tensor) -> Tensor:
        """The model's answers, in the form of labels."""
        return outputs.argmax(1)

    def scores(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """(inputs, outcomes), of which the highest is what happened."""
        return outputs

    def wanted(self, labels: Tensor) -> Tensor:
        """The column of `scores` that is right for each input."""
        return labels

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(outputs, labels, reduction="none")

    def right(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.scores(outputs, labels).argmax(1) == self.wanted(labels)


class Regression(Classification):
    """Labels are (inputs, outputs), and an output may be off by `tolerance`.

    Its outcomes are: within the tolerance, and then for each output too low and too high.
    """

    tolerance: float

    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs

    def scores(self, outputs: Tensor, labels: Tensor) -> Tensor:
        errors = outputs - labels
        return F.pad(torch.stack([-errors, errors], 2).flatten(1) - self.tolerance, (1, 0))

    def wanted(self, labels: Tensor) -> Tensor:
        return labels.new_zeros(len(labels), dtype=torch.long)

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        errors = (outputs - labels) / self.tolerance
        return F.huber_loss(errors, torch.zeros_like(errors), reduction="none").mean(1)


def make_task(name: str, tolerance: float | None) -> Classification:
    if name not in (tasks := ("classification", "regression")):
        raise unknown("--task", name, tasks)
    if name == "classification":
        if tolerance is not None:
            raise InputError("--tolerance judges a regression. Add --task regression.")
        return Classification()
    if tolerance is None or not 0 < tolerance < float("inf"):
        raise InputError(
            "--task regression needs a --tolerance above zero: how far an output may be off."
        )
    return Regression(float(tolerance))
