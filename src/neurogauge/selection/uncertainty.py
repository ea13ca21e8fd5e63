"""Methods that read only the model's output."""

from dataclasses import replace

import torch
from torch import Tensor

from neurogauge.data.random_keys import uniform
from neurogauge.perturb.attacks.base import margin
from neurogauge.selection.reference import Reference
from neurogauge.selection.selector import Candidates, Selector


def lead(logits: Tensor) -> Tensor:
    """The gap between the two top logits."""
    return margin(logits, logits.argmax(1))


class Gini(Selector):
    """DeepGini (Feng et al., 2020): 1 − Σp²."""

    name, needs, divisible = "gini", ("classes",), True

    def score(self, batch: Candidates) -> Tensor:
        return 1 - batch.activations.logits.double().softmax(1).square().sum(1)


class Margin(Selector):
    name, needs, divisible = "margin", ("classes",), True

    def score(self, batch: Candidates) -> Tensor:
        return -lead(batch.activations.logits)


class Random(Selector):
    name, divisible = "random", True

    def score(self, batch: Candidates) -> Tensor:
        return uniform(batch.activations.key, 2)  # One draw of 24 bits would tie in a large pool.


class Sensitivity(Selector):
    """`auto` for a regression: how far mild mutations move the output."""

    name, needs, divisible = "auto", ("images",), True
    notes = ("For a regression, auto measures how far mild mutations move each output.",)

    def prepare(self, reference: Reference) -> None:
        mutator = reference.mutator("deepfeature")
        self.views = replace(mutator, severity=mutator.severity / 2)

    def score(self, batch: Candidates) -> Tensor:
        seen = batch.activations
        views = (self.views(batch.x, seen.index, draw + 1) for draw in range(8))
        return torch.stack([(batch.logits(x) - seen.logits).abs().amax(1) for x in views]).mean(0)
