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
    arrays = values.numpy(), channels, k, *(part.numpy() for part in ranges)
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    _sweep(*arrays)
    if torch.get_num_threads() != threads:  # The two may share one pool of threads.
        torch.set_num_threads(threads)


@numba.njit(parallel=True, cache=True, error_model="numpy")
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
    inputs, elements = values.shape
    positions = elements // channels
    for block in numba.prange((elements + _BLOCK - 1) // _BLOCK):
        start = block * _BLOCK
        size = min(_BLOCK, elements - start)
        neuron, found = np.empty(size, np.uint64), np.empty(size, np.uint32)
        origin, span = np.empty(size), np.empty(size)
        under, over = np.empty(size, np.float32), np.empty(size, np.float32)
        lowest, highest = np.empty(size, np.float32), np.empty(size, np.float32)
        # A spare byte in each row takes the values that hit nothing, which saves a branch.
        width = sections.shape[1]
        marks = np.zeros((size, width + 1), np.uint8)
        for j in range(size):
            neuron[j] = n = (start + j) % channels * positions + (start + j) // channels
            lowest[j], highest[j] = least[n], most[n]
            if k:
                origin[j], span[j] = low[n], np.float64(high[n]) - np.float64(low[n])
                under[j], over[j] = floor[n], ceiling[n]
        for i in range(inputs):
            row = values[i, start : start + size]
            for j in range(size):
                value = row[j]
                lowest[j] = value if value < lowest[j] else lowest[j]
                value = value if abs(value) < np.float32(np.inf) else np.float32(np.inf)
                highest[j] = value if value > highest[j] else highest[j]
            if k:
                for j in range(size):
                    place = (np.float64(row[j]) - origin[j]) * k / span[j]
                    place = place if place > 0.0 else 0.0
                    place = place if place < k - 1.0 else k - 1.0
                    inside = (row[j] >= under[j]) & (row[j] <= over[j])
                    found[j] = np.int32(place) if inside else np.int32(8 * width)
                for j in range(size):
                    marks[j, found[j] >> 3] |= 1 << (found[j] & 7)
        for j in range(size):
            least[neuron[j]], most[neuron[j]] = lowest[j], highest[j]
            for byte in range(width):
                sections[neuron[j], byte] |= marks[j, byte]
