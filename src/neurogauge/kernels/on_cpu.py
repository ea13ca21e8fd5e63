"""The sweep in Numba."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from neurogauge.kernels.choosing import Ranges, in_memory_order

_BLOCK = 128  # Neurons whose sections stay in the first cache while a whole batch goes by.


def sweep(grid: Tensor, ranges: Ranges, k: int) -> None:
    values, channels = in_memory_order(grid.float())
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    _sweep(values.numpy(), channels, k, *(part.numpy() for part in ranges))
    if torch.get_num_threads() != threads:  # The two may share one pool of threads.
        torch.set_num_threads(threads)


@numba.njit(parallel=True, cache=True)
def _sweep(
    values: Any,
    channels: int,
    k: int,
    low: Any,
    high: Any,
    floor: Any,
    ceiling: Any,
    least: Any,
    most: Any,
    sections: Any,
) -> None:
    for block in numba.prange((values.shape[1] + _BLOCK - 1) // _BLOCK):
        start = np.int64(block) * _BLOCK
        _sweep_block(values, start, channels, k, (low, high, floor, ceiling, least, most, sections))


@numba.njit(error_model="numpy")
def _sweep_block(values: Any, start: int, channels: int, k: int, ranges: Any) -> None:
    low, high, floor, ceiling, least, most, sections = ranges
    inputs, elements = values.shape
    end, width = min(start + _BLOCK, elements), sections.shape[1]
    element = np.arange(start, end)
    neuron = element % channels * (elements // channels) + element // channels
    origin = low[neuron].astype(np.float64)
    span, under, over = high[neuron] - origin, floor[neuron], ceiling[neuron]
    lowest, highest = least[neuron], most[neuron]
    lower, higher = np.empty_like(lowest), np.empty_like(highest)
    # A spare byte in each row takes the values that hit nothing, which saves a branch.
    marks, found = np.zeros((len(neuron), width + 1), np.uint8), np.empty(len(neuron), np.uint32)
    for i in range(inputs):
        row = values[i, start:end]
        _widen(row, lowest, highest, lower, higher)
        lowest, highest, lower, higher = lower, higher, lowest, highest
        if k:
            _locate(row, k, origin, span, under, over, np.int32(8 * width), found)
            _mark(found, marks)
    for j, n in enumerate(neuron):
        least[n], most[n] = lowest[j], highest[j]
        _merge(sections[n], marks[j])


# Each loop has a function of its own, which lets the compiler vectorise it.


@numba.njit
def _widen(row: Any, lowest: Any, highest: Any, lower: Any, higher: Any) -> None:
    """Not in place, since that compiles to masked stores, which are slow on AMD's processors."""
    infinity = np.float32(np.inf)
    for j in range(len(row)):
        value = row[j]
        lower[j] = value if value < lowest[j] else lowest[j]
        higher[j] = max(highest[j], value if abs(value) < infinity else infinity)


@numba.njit(error_model="numpy")
def _locate(
    row: Any, k: int, origin: Any, span: Any, under: Any, over: Any, none: Any, found: Any
) -> None:
    for j in range(len(row)):
        value = row[j]
        place = (np.float64(value) - origin[j]) * k / span[j]
        place = place if place > 0.0 else 0.0
        place = place if place < k - 1.0 else k - 1.0
        found[j] = np.int32(place) if (value >= under[j]) & (value <= over[j]) else none


@numba.njit
def _mark(found: Any, marks: Any) -> None:
    for j in range(len(found)):
        marks[j, found[j] >> np.uint32(3)] |= np.uint32(1) << (found[j] & np.uint32(7))


@numba.njit
def _merge(bits: Any, more: Any) -> None:
    for byte in range(len(bits)):
        bits[byte] |= more[byte]
