"""Sequences of tokens in one batch. The padding is ours alone: no model ever sees it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from neurogauge.runtime.errors import InputError

PAD = -1
_MOST_TOKENS = 2**13  # In one pass.


def padded(sequences: Sequence[Tensor]) -> Tensor:
    return pad_sequence([s.long() for s in sequences], batch_first=True, padding_value=PAD)


def masked(ids: Tensor, attention_mask: Tensor) -> Tensor:
    """Another's padding, marked as ours."""
    return ids.long().masked_fill(attention_mask == 0, PAD)


def by_length(x: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The rows of each length, and their tokens without the padding."""
    real = x != PAD
    lengths, groups = real.sum(1), []
    for length in lengths.unique().tolist():
        if not length:
            raise InputError("An input has no tokens. Remove the empty texts.")
        for rows in torch.where(lengths == length)[0].split(max(1, _MOST_TOKENS // length)):
            groups.append((rows, x[rows][real[rows]].view(len(rows), length)))
    return groups
