"""Each input has any number of labels, and each output says whether one of them is present."""

import copy
import re
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from neurogauge.data.readers.column_names import plain_name
from neurogauge.data.source import Indices, Labels, Source
from neurogauge.results.cases import Answer
from neurogauge.results.statistics import AveragePrecision, Ratio, Statistics
from neurogauge.runtime.errors import InputError, listing
from neurogauge.tasks.base import Names, Sample, Task, refuse_tolerance
from neurogauge.tasks.labelling import Labelling, Outputs

_FLAGS = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "0,0": 0, "1,0": 1, "false": 0, "true": 1}
_ORDER = "Give the name of every output, in order, with --classes."


class LabelSets(Labelling):
    """Reads columns of 0 and 1, names or numbers in one cell, or an array, as rows of 0 and 1."""

    def __init__(self, source: Source, outputs: Outputs, training: bool, used: bool) -> None:
        super().__init__(source, outputs, training, used)
        self.require_names()
        if len(outputs.published or ()) == outputs.count:
            self.names = self.names or outputs.published
        self._table: Labels | None = None  # The row of each distinct cell.
        self._columns: list[int] | slice = slice(None)  # Where each output is in a stored row.
        if used and (columns := source.other_columns()):
            self._read_columns(columns)
        if used and source.class_names is not None:
            self._table = self._read_cells(source.class_names)
        elif used and len(stated := source.stated_classes or ()) == outputs.count:
            self._columns = self._order_of(stated)

    @classmethod
    def set_apart(cls, source: Source, names: Sequence[str]) -> None:
        source.set_apart(names)

    def __call__(self, labels: Labels, index: Indices) -> Labels:
        count = self.outputs.count
        if self._table is not None:
            rows: Labels = self._table[labels]
            return rows
        if labels.ndim == 1 and count > 1 and labels.max() < count:  # Rows with one label each.
            labels = labels[:, None] == np.arange(count)
        labels = labels.reshape(len(labels), -1)
        if labels.shape[1] != count:
            raise InputError(
                f"{self.source.name} has {labels.shape[1]} numbers in a label, but the model has "
                f"{count} outputs. Give each input a row with a 0 or a 1 for each output."
            )
        if (bad := np.argwhere(~np.isin(labels, (0, 1)))).size:
            raise InputError(
                f"The labels of {self.source.describe(int(index[bad[0, 0]]))} hold "
                f"{labels[tuple(bad[0])]:g}. Each must be 0 or 1."
            )
        return labels[:, self._columns].astype(np.float32)

    def _read_columns(self, columns: dict[str, list[str]]) -> None:
        """Make a list's columns of 0 and 1 its labels, if there is one for each output."""
        source, count = self.source, self.outputs.count
        known = set(map(plain_name, self.names or ()))
        chosen = [name for name in columns if plain_name(name) in known]
        if len(chosen) != count:  # Most of a column tells its kind, so a slip in it is reported.
            chosen = [
                name
                for name, cells in columns.items()
                if 2 * sum(cell.lower() in _FLAGS for cell in cells) > len(cells)
            ]
        if len(chosen) != count:
            if source.labels is None and chosen:
                raise InputError(
                    f"{source.name} has {len(chosen)} columns of 0 and 1 ({listing(chosen, 12)}), "
                    f"but the model has {count} outputs. {_ORDER}"
                )
            if source.labels is None:
                source.check_label_column()
            return
        for name in chosen:
            for position, cell in enumerate(columns[name]):
                if cell.lower() not in _FLAGS:
                    raise InputError(
                        f"The column {name} holds '{cell}' for {source.describe(position)}. "
                        "Each label must be 0 or 1."
                    )
        rows = [[_FLAGS[cell.lower()] for cell in columns[name]] for name in chosen]
        source.labels = np.array(rows, np.float64).T.copy()
        source.class_names, source.stated_classes = None, tuple(chosen)

    def _order_of(self, stated: Sequence[str]) -> list[int]:
        """Named columns go to the outputs of those names. Others keep their order."""
        ours, theirs = list(map(plain_name, self.names or stated)), list(map(plain_name, stated))
        self.names = self.names or tuple(stated)
        if ours != theirs and sorted(ours) == sorted(theirs):
            return [theirs.index(name) for name in ours]
        if moved := [n for n, name in enumerate(theirs) if name in ours and ours[n] != name]:
            raise InputError(
                f"Only some labels of {self.source.name} have the model's names "
                f"({listing(self.names, 12)}), and their order would misplace "
                f"{listing((stated[n] for n in moved), 3)}. Rename the others."
            )
        return list(range(len(stated)))

    def _read_cells(self, cells: Sequence[str]) -> Labels:
        count, stated = self.outputs.count, self.source.stated_classes or ()
        known = {name.casefold() for name in self.names or ()}
        whole = any(re.search("[;|,]", cell) for cell in cells)
        whole |= {cell.casefold() for cell in cells if cell} <= known
        sets = [_names_in(cell, known, "[;|,]" if whole else r"\s") for cell in cells]
        if all(len(row) == count and all(n.lower() in _FLAGS for n in row) for row in sets):
            return np.array([[_FLAGS[n.lower()] for n in row] for row in sets], np.float32)
        found = sorted({name for row in sets for name in row})
        if all(name.isdecimal() for name in found) and not set(found) <= known:
            order = self._order_of(stated) if len(stated) == count else range(count)
            columns = {str(number): column for column, number in enumerate(order)}
        else:
            if self.names is None and len(found) != count:
                raise InputError(
                    f"{self.source.name} names {len(found)} labels ({listing(found, 12)}), but the "
                    f"model has {count} outputs. {_ORDER}"
                )
            self.names = self.names or tuple(found)  # Sorted, as scikit-learn's binariser has them.
            columns = {name.casefold(): column for column, name in enumerate(self.names)}
        if strange := [repr(name) for name in found if name.casefold() not in columns]:
            raise InputError(
                f"{self.source.name} has the label {listing(strange)}, which is not among "
                f"{listing(columns, 12)}. Rename it, or list it in --classes."
            )
        table = np.zeros((len(cells), count), np.float32)
        for row, names in zip(table, sets, strict=True):
            row[[columns[name.casefold()] for name in names]] = 1
        return table


def _names_in(cell: str, known: set[str], separator: str) -> list[str]:
    """From `cat;dog`, `cat dog` or `['cat', 'dog']`."""
    if cell.casefold() in known:
        return [cell]
    names = (part.strip("'\" ") for part in re.split(separator, cell.strip("[]{}")))
    return [name for name in names if name]


class MultiLabel(Task):
    """An input is right if every one of its labels is. Each label is one way to fail."""

    name = "multilabel"
    separate_ways = True
    labelling = LabelSets
    meaning = "An input is right only if every one of its labels is."
    form = "logits"  # What the network returns.

    def __init__(self, tolerance: float | None = None) -> None:
        refuse_tolerance(tolerance)

    def obstacle(self, shape: tuple[int, ...]) -> str:
        if len(shape) == 1:
            return ""
        return (
            "A multi-label model has one score for each label, but the model's output for one "
            f"input has shape {shape}."
        )

    def fitted(self, form: str | None, first: Sample, sample: Sample) -> Self:
        """Outputs that all lie in [0, 1] are probabilities: as logits they would never say no."""
        if form is None:
            form = "probabilities" if _are_shares(first()) and _are_shares(sample()) else "logits"
        elif form != "logits" and not _are_shares(_chances(first(), form)):
            raise InputError(f"The model's outputs are not {form}. Leave out --output.")
        task = copy.copy(self)
        task.form = form
        return task

    def decode(self, returned: Tensor) -> Tensor:
        """Logits, whatever the network returns."""
        if self.form == "logits":
            return returned
        limits = torch.finfo(returned.dtype)
        return _chances(returned, self.form).clamp(limits.tiny, 1 - limits.eps / 2).logit()

    def predictions(self, outputs: Tensor) -> Tensor:
        return (outputs > 0).to(outputs.dtype)

    def margins(self, outputs: Tensor, labels: Tensor) -> Tensor:
        # A logit of exactly 0 says no, so it misses a label that is present.
        return outputs * (1 - 2 * labels) + labels * (outputs == 0) * 1e-30

    def fault_name(self, way: int, label: Answer, names: Names) -> str:
        assert isinstance(label, tuple)
        return f"{'misses' if label[way] else 'invents'} {names[way] if names else f'label {way}'}"

    def fault_types(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (self.predictions(outputs) - labels).to(torch.int8)

    def spell(self, answer: Answer, names: Names) -> str:
        assert isinstance(answer, tuple)
        present = [names[n] if names else str(n) for n, flag in enumerate(answer) if flag]
        return "; ".join(present) or "no label"

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, labels, reduction="none").mean(1)

    def doubt(self, outputs: Tensor) -> Tensor:
        """Minus the log of the model's own chance that every label is right."""
        return F.softplus(-outputs.abs()).sum(1)

    def by_output(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return outputs > 0, labels > 0

    def metrics(self, outputs: Tensor, labels: Tensor) -> Statistics:
        said, present = self.by_output(outputs, labels)
        return {
            "f1": Ratio(2 * (said & present).sum(), said.sum() + present.sum()),
            "map": AveragePrecision.of(outputs, present),
            "worst_recall": Ratio((said & present).sum(0), present.sum(0), "min"),
        }


def _chances(returned: Tensor, form: str) -> Tensor:
    return returned if form == "probabilities" else returned.exp()


def _are_shares(values: Tensor) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)
