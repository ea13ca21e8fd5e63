"""Compare points with a bank of others, a block at a time so that memory stays level."""

from collections.abc import Iterator

import torch
from torch import Tensor

_BLOCK = 2**22  # Entries in one block of the matrix.


def closeness(points: Tensor, bank: Tensor) -> Iterator[Tensor]:
    """Blocks of (points, bank), which hold (|point|² − distance²) / 2: the highest is nearest."""
    half_norms = bank.square().sum(1) / 2
    for block in points.split(max(1, _BLOCK // len(bank))):
        yield torch.addmm(-half_norms, block, bank.T)
