"""What a model takes besides its main input, such as an image's metadata or a text's mask.

Mutations act on the main input alone. Side inputs follow its rows, unchanged.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from neurogauge.runtime.errors import InputError

# By the name of the model's parameter, or by a position such as "1". Each has a row for each input.
SideInputs = dict[str, Tensor]


@dataclass(frozen=True)
class Parameters:
    """What a model's forward pass takes."""

    names: tuple[str, ...] = ()
    required: tuple[str, ...] = ()  # Those without a default.
    takes_mapping: bool = False  # It has one parameter, which is a dictionary of all the inputs.

    def bound(self, main: str, keys: Iterable[str], spare: Sequence[str] = ()) -> dict[str, str]:
        """The keys of the data, other than `main`, that the model takes, and the parameter of each.

        If one required parameter is left over, and one of the `spare` keys, they are paired too.
        """
        if self.takes_mapping:
            return {key: key for key in keys if key != main}
        own = self.of_main(main)
        found = {key: key for key in keys if key in self.names and key not in (main, own)}
        unfilled = [name for name in self.required if name != own and name not in found]
        unused = [key for key in spare if key != main and key not in found]
        if len(unfilled) == len(unused) == 1:
            found[unused[0]] = unfilled[0]
        return found

    def of_main(self, main: str) -> str:
        """The parameter that takes the main input: the one of its name, or else the first."""
        return main if main in self.names or not self.names else self.names[0]


def side_rows(side: SideInputs, rows: Tensor | slice | list[int]) -> SideInputs:
    return {
        name: column[rows.to(column.device) if isinstance(rows, Tensor) else rows]
        for name, column in side.items()
    }


def joined_sides(sides: Sequence[SideInputs]) -> SideInputs:
    return {name: torch.cat([side[name] for side in sides]) for name in sides[0]}


def stacked_sides(sides: Sequence[Mapping[str, Tensor]], where: str) -> SideInputs:
    """From each input's own. Sequences of whole numbers are padded, as their tokens are."""
    if any(side.keys() != sides[0].keys() for side in sides):
        raise InputError(f"The items of {where} differ in their keys. Give each the same inputs.")
    stacked = {}
    for name in sides[0]:
        rows = [side[name] for side in sides]
        if len({row.shape for row in rows}) == 1:
            stacked[name] = torch.stack(rows)
        elif all(row.ndim == 1 and not row.is_floating_point() for row in rows):
            stacked[name] = pad_sequence(rows, batch_first=True)
        else:
            raise InputError(f"The input '{name}' of {where} differs in shape. Give it one shape.")
    return stacked
