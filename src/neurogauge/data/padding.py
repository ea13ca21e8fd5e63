"""Sequences of tokens in one batch. The padding is ours alone: no model ever sees it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from neurogauge.data.side_inputs import SideInputs, side_rows
from neurogauge.runtime.errors import InputError

PAD = -1
_MOST_TOKENS = 2**13  # In one pass.


def padded(sequences: Sequence[Tensor]) -> Tensor:
    return pad_sequence([s.long() for s in sequences], batch_first=True, padding_value=PAD)


def masked(ids: Tensor, attention_mask: Tensor) -> Tensor:
    """Another's padding, marked as ours."""
    return ids.long().masked_fill(attention_mask == 0, PAD)


def by_length(x: Tensor, side: SideInputs) -> list[tuple[Tensor, Tensor, SideInputs]]:
    """The rows of each length, with their tokens and side inputs, both without the padding."""
    real = x != PAD
    lengths, groups = real.sum(1), []
    for length in lengths.unique().tolist():
        if not length:
            raise InputError("An input has no tokens. Remove the empty texts.")
        for rows in torch.where(lengths == length)[0].split(max(1, _MOST_TOKENS // length)):
            own = side_rows(side, rows)
            for name, column in side.items():
                if column.shape == x.shape and not column.is_floating_point():  # One for a token.
                    own[name] = own[name][real[rows]].view(len(rows), length)
            groups.append((rows, x[rows][real[rows]].view(len(rows), length), own))
    return groups
