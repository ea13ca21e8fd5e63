"""A criterion written outside the package, with training statistics of its own."""

from typing import ClassVar

import torch

import neurogauge as ng


class AboveActiveMean(ng.Criterion):
    """The share of neurons that a test drives above their mean *positive* training value."""

    name = "above-active-mean"
    merges: ClassVar = {"total": torch.add, "count": torch.add, "seen": torch.logical_or}

    def learn(self, batch):
        active = batch.values.clamp(min=0).double()
        return {"total": active.sum(0), "count": (active > 0).sum(0)}

    def start(self, context):
        learned = context.training.learned
        self.threshold = learned["total"] / learned["count"].clamp(min=1)
        return {"seen": torch.zeros_like(self.threshold, dtype=torch.bool)}

    def update(self, state, batch):
        state["seen"] |= (batch.values > self.threshold).any(0)

    def result(self, state, layout):
        return ng.Score.of_neurons(state["seen"], layout)
