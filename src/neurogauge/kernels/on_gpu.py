"""Channel means and the sweep in Triton.

They are tested in Triton's interpreter and compiled for an H100, but have never run on a GPU.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from neurogauge.kernels.choosing import Ranges, in_memory_order

_CHANNELS, _POSITIONS, _NEURONS = 64, 64, 256  # In one program's tile.


def channel_means(grid: Tensor, out: Tensor) -> None:
    """Write the float32 mean over positions straight into `out`, (inputs, channels)."""
    flat = grid.flatten(2)  # A view, with channels first or last in memory.
    inputs, channels, positions = flat.shape
    with torch.cuda.device_of(grid):
        means_kernel[inputs, triton.cdiv(channels, _CHANNELS)](
            flat, out, channels, positions, *flat.stride(), out.stride(0), _CHANNELS, _POSITIONS
        )


def sweep(grid: Tensor, ranges: Ranges, k: int) -> None:
    values, channels = in_memory_order(grid)
    inputs, elements = values.shape
    with torch.cuda.device_of(grid):
        sweep_kernel[(triton.cdiv(elements, _NEURONS),)](
            values, *ranges, inputs, elements, channels, k, _NEURONS
        )


@triton.jit
def means_kernel(
    values: tl.tensor,
    out: tl.tensor,
    channels: tl.tensor,
    positions: tl.tensor,
    input_step: tl.tensor,
    channel_step: tl.tensor,
    position_step: tl.tensor,
    out_step: tl.tensor,
    across: tl.constexpr,
    down: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    channel = tl.program_id(1) * across + tl.arange(0, across)
    first = values + row * input_step + channel[None, :] * channel_step
    total = tl.zeros((down, across), tl.float32)
    for start in range(0, positions, down):
        position = start + tl.arange(0, down)
        within = (position[:, None] < positions) & (channel[None, :] < channels)
        total += tl.load(first + position[:, None] * position_step, within, 0).to(tl.float32)
    tl.store(out + row * out_step + channel, tl.sum(total, 0) / positions, channel < channels)


@triton.jit
def sweep_kernel(
    values: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    floor: tl.tensor,
    ceiling: tl.tensor,
    least: tl.tensor,
    most: tl.tensor,
    sections: tl.tensor,
    inputs: tl.tensor,
    elements: tl.tensor,
    channels: tl.tensor,
    k: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """A program owns its neurons and takes the inputs in turn, so it needs no atomics."""
    element = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    own = element < elements
    neuron = element % channels * (elements // channels) + element // channels
    lowest, highest = tl.load(least + neuron, own), tl.load(most + neuron, own)
    if k > 0:
        origin = tl.load(low + neuron, own, 0).to(tl.float64)
        span = tl.load(high + neuron, own, 0).to(tl.float64) - origin
        span = tl.where(span > 0, span, 1.0)
        under, over = tl.load(floor + neuron, own), tl.load(ceiling + neuron, own)
    place = values + element
    for _ in range(inputs):
        value = tl.load(place, own, 0).to(tl.float32)
        place += elements
        lowest = tl.minimum(lowest, value)
        highest = tl.maximum(highest, tl.where(tl.abs(value) < float("inf"), value, float("inf")))
        if k > 0:
            inside = own & (value >= under) & (value <= over)
            exact = tl.where(inside, (value.to(tl.float64) - origin) * k / span, 0.0)
            section = tl.minimum(tl.maximum(exact, 0.0), k - 1.0).to(tl.int32)
            byte = sections + neuron * ((k + 7) // 8) + (section >> 3)
            tl.store(byte, tl.load(byte, inside, 0) | (1 << (section & 7)).to(tl.uint8), inside)
            tl.debug_barrier()  # The next input may read this byte.
    tl.store(least + neuron, lowest, own)
    tl.store(most + neuron, highest, own)
