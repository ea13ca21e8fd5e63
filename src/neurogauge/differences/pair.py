"""Two models on the same data, each with its own preprocessing."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from neurogauge.data.images import with_channels
from neurogauge.data.opening import Data
from neurogauge.data.side_inputs import SideInputs
from neurogauge.data.source import Indices
from neurogauge.data.stream import Batch, ReadOptions
from neurogauge.engine.loop import EvaluationLoop
from neurogauge.models.model import AnyModel
from neurogauge.runtime.errors import InputError, listing


class Pair:
    """`first` is the reference. Labels and outputs are all in its terms."""

    def __init__(self, model: AnyModel, other: AnyModel, data: Data, reading: ReadOptions) -> None:
        self.first = first = EvaluationLoop(model, data, reading)
        first.runner.require_answers("A diff")
        # A source is read for one model's parameters, so the other opens its own where it can.
        self.other = EvaluationLoop(
            other, data, reading, first.class_names, like=first.runner.setup
        )
        self.other.runner.require_answers("A diff")
        self.task, ours, theirs = first.runner.task, first.runner, self.other.runner
        if (ours.task.name, ours.task.tolerance) != (theirs.task.name, theirs.task.tolerance):
            raise InputError(
                f"A diff needs two models of one task, but one has --task {ours.task.name} and the "
                f"other {theirs.task.name}, or another --tolerance."
            )
        if (shape := ours.on_pair().shape[1:]) != (other_shape := theirs.on_pair().shape[1:]):
            raise InputError(
                f"The first model gives {shape.numel()} outputs for an input, and the other "
                f"{other_shape.numel()}, so they cannot be compared."
            )
        self._order = _order(first.class_names, self.other.class_names)
        self.shares_inputs = (
            ours.preparation == theirs.preparation
            and ours.undone == theirs.undone
            and ours.pair_side.keys() == theirs.pair_side.keys()
            and ours.device == theirs.device
        )
        self.batch_size = min(first.batch_size, self.other.batch_size)

    def batches(
        self, activity: str, picks: Indices | None = None, size: int | None = None
    ) -> Iterator[tuple[Batch, Batch]]:
        """The same inputs, as each model takes them."""
        ours = self.first.batches(activity, picks, size or self.batch_size)
        if self.shares_inputs:
            return ((batch, batch) for batch in ours)
        return zip(ours, self.other.batches("", picks, size or self.batch_size), strict=True)

    def outputs(self, ours: Batch, theirs: Batch) -> tuple[Tensor, Tensor]:
        first = self.first.runner.forward(ours.x, side=ours.side)
        other = self.in_first_terms(self.other.runner.forward(theirs.x, side=theirs.side))
        self.first.require_finite(first, ours)
        self.other.require_finite(other, ours)
        return first, other

    def in_first_terms(self, outputs: Tensor) -> Tensor:
        outputs = outputs.to(self.first.runner.device)
        return outputs if self._order is None else outputs[:, self._order]

    def in_other_terms(self, outputs: Tensor) -> Tensor:
        outputs = outputs.to(self.other.runner.device)
        return outputs if self._order is None else outputs[:, torch.tensor(self._order).argsort()]

    def first_on(self, images: Tensor, side: SideInputs) -> Tensor:
        """The first model's outputs on images that were made for the other."""
        return self.first.runner.forward(self.for_first(images), side=side)

    def for_first(self, images: Tensor) -> Tensor:
        channels, *size = self.first.runner.pair.shape[1:]
        if list(images.shape[2:]) != size:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        return with_channels(images, channels)

    def differ(self, first: Tensor, other: Tensor) -> Tensor:
        return ~self.task.right(other, self.task.predictions(first))


def _order(ours: tuple[str, ...] | None, theirs: tuple[str, ...] | None) -> list[int] | None:
    """Where each of the first model's outputs lies among the other's, if not in its own place."""
    if not ours or not theirs or ours == theirs:
        return None
    if sorted(ours) == sorted(theirs) and len(set(ours)) == len(ours):
        return [theirs.index(name) for name in ours]
    if moved := [
        name for n, name in enumerate(ours) if name in theirs and theirs[n : n + 1] != (name,)
    ]:
        raise InputError(
            f"The two models have different classes, and {listing(moved, 3)} in different places. "
            "Name the other's outputs as the first's are named, with --other-classes."
        )
    return None
