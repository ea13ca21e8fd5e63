"""Methods that read only the model's output."""

from torch import Tensor

from neurogauge.data.keyed import uniform
from neurogauge.perturb.attacks.base import margin
from neurogauge.selection.selector import Candidates, Selector


def lead(logits: Tensor) -> Tensor:
    """The gap between the two top logits."""
    return margin(logits, logits.argmax(1))


class Gini(Selector):
    """DeepGini (Feng et al., 2020): 1 − Σp²."""

    name = "gini"

    def score(self, batch: Candidates) -> Tensor:
        return 1 - batch.activations.logits.double().softmax(1).square().sum(1)


class Margin(Selector):
    name = "margin"

    def score(self, batch: Candidates) -> Tensor:
        return -lead(batch.activations.logits)


class Random(Selector):
    name = "random"

    def score(self, batch: Candidates) -> Tensor:
        return uniform(batch.activations.key, 2)  # One draw of 24 bits would tie in a large pool.
