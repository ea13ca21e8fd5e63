"""Criteria on where a neuron's values fall against its training range: KMNC, NBC and SNAC."""

from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor

from neurogauge.coverage.criterion import Context, Criterion, State, with_parameter
from neurogauge.models.neurons import Activations
from neurogauge.models.operations import SOFTMAX
from neurogauge.results.layout import Layout
from neurogauge.results.score import Score

_SCRATCH = 2**22  # Elements in a temporary tensor.
_GATHER_BITS = 0x0102040810204080  # Times eight bytes of 0 or 1, puts them in the top eight bits.


def outer_bounds(context: Context) -> tuple[Tensor, Tensor]:
    """The training range in float64, widened by what rounding alone can add."""
    training = context.training
    low, high = training.low.double(), training.high.double()
    above = training.margin * torch.maximum(low.abs(), high.abs())
    below = above.clone()
    for layer in context.layout.layers:
        if layer.kind == SOFTMAX:  # A tiny probability has a tiny error, however large `high` is.
            part = context.layout.slices[layer.name]
            below[part] = training.margin * low[part]
    return low - below, high + above


class KMNC(Criterion):
    """k-multisection neuron coverage. The state holds one bit for each section."""

    merges: ClassVar = {"sections": torch.bitwise_or}
    needs_profile = True

    def __init__(self, k: int) -> None:
        self.k, self.name = k, with_parameter("kmnc", k)
        self.width = -(-k // 8)

    def state_bytes(self, layout: Layout) -> int:
        return (layout.neurons + 8) * self.width

    def start(self, context: Context) -> State:
        self.low = context.training.low.double()
        self.span = context.training.high.double() - self.low
        floor, self.ceiling = outer_bounds(context)
        self.floor = floor.masked_fill(self.span == 0, torch.inf)  # A constant neuron hits none.
        shape = (context.layout.neurons, self.width)
        return {"sections": torch.zeros(shape, dtype=torch.uint8, device=context.device)}

    def update(self, state: State, batch: Activations) -> None:
        bits = 8 * self.width
        for part in _blocks(batch.layout.neurons, max(bits, len(batch))):
            section = self._sections(batch, part, none=bits).long()
            # Torch cannot scatter with OR. Mark whole bytes, with one spare word for the values
            # that hit nothing, and pack each eight into one.
            marks = state["sections"].new_zeros(len(section.T), bits + 8).scatter_(1, section.T, 1)
            packed = marks.view(torch.int64).mul_(_GATHER_BITS).view(torch.uint8)[:, 7:bits:8]
            state["sections"][part].bitwise_or_(packed)

    def hits(self, batch: Activations) -> Tensor:
        return self._sections(batch, slice(None), none=-1).int()

    def _sections(self, batch: Activations, part: slice, none: int) -> Tensor:
        values = batch.values[:, part].double()
        outside = (values < self.floor[part]) | (values > self.ceiling[part])
        section = values.sub_(self.low[part]).mul_(self.k).div_(self.span[part])
        return section.clamp_(0, self.k - 1).masked_fill_(outside, none)

    def result(self, state: State, layout: Layout) -> Score:
        sections = state["sections"]
        hits = [_count_bits(sections[part]) for part in _blocks(layout.neurons, self.width)]
        return Score.of_neurons(torch.cat(hits), layout, each=self.k)


def _blocks(neurons: int, each: int) -> Iterator[slice]:
    step = max(1, _SCRATCH // each)
    return (slice(start, start + step) for start in range(0, neurons, step))


def _count_bits(rows: Tensor) -> Tensor:
    pairs = rows - ((rows >> 1) & 0x55)
    nibbles = (pairs & 0x33) + ((pairs >> 2) & 0x33)
    return ((nibbles + (nibbles >> 4)) & 0x0F).sum(1)


class SNAC(Criterion):
    """Strong neuron activation coverage: neurons seen above `high + cσ`."""

    family = "snac"
    merges: ClassVar = {"above": torch.logical_or, "below": torch.logical_or}
    needs_profile = True

    def __init__(self, c: float) -> None:
        self.c, self.name = c, with_parameter(self.family, c)

    def start(self, context: Context) -> State:
        floor, ceiling = outer_bounds(context)
        self.floor = floor - self.c * context.training.std
        self.ceiling = ceiling + self.c * context.training.std
        return {"above": torch.zeros_like(ceiling, dtype=torch.bool)}

    def update(self, state: State, batch: Activations) -> None:
        state["above"] |= batch.values.amax(0) > self.ceiling

    def hits(self, batch: Activations) -> Tensor:
        return batch.values > self.ceiling

    def result(self, state: State, layout: Layout) -> Score:
        corners = torch.stack(list(state.values()))
        return Score.of_neurons(corners.sum(0), layout, each=len(corners))


class NBC(SNAC):
    """Neuron boundary coverage: SNAC's upper corners, and the lower ones below `low − cσ`."""

    family = "nbc"

    def start(self, context: Context) -> State:
        state = super().start(context)
        return state | {"below": state["above"].clone()}

    def update(self, state: State, batch: Activations) -> None:
        super().update(state, batch)
        state["below"] |= batch.values.amin(0) < self.floor

    def hits(self, batch: Activations) -> Tensor:
        return torch.cat([super().hits(batch), batch.values < self.floor], 1)
