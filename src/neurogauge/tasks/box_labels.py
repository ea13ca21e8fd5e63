"""Number the classes of a data set's boxes as the detector numbers them."""

from collections.abc import Sequence

import numpy as np

from neurogauge.data.box_table import CHECKED, CLASS, COUNTED, STATE
from neurogauge.data.source import Indices, Labels, Source
from neurogauge.runtime.errors import InputError, listing
from neurogauge.tasks.box_matching import MOST
from neurogauge.tasks.class_matching import by_name
from neurogauge.tasks.labelling import Labelling, Outputs

_USUAL_COUNT = 256  # Of classes, where neither the model nor the data tells.


class BoxLabelling(Labelling):
    """By name if both have names, and otherwise by number.

    Attributes:
        count: The model's classes, as far as they are known.
        unlabelled: Those of them that the data does not have, even as a name.
    """

    def __init__(self, source: Source, outputs: Outputs, training: bool, used: bool) -> None:
        super().__init__(source, outputs, training, used and source.annotated is not None)
        ours = outputs.given or outputs.published or self.names
        stated, in_use = source.stated_classes or (), set(source.used_classes or ())
        self._numbers: Indices | None = None
        self.unlabelled: tuple[int, ...] = ()
        if source.made_with is not None or not stated:
            self.names = ours or source.stated_classes
        elif ours:
            numbers = by_name(stated, ours, in_use, source.name)
            self.names, self._numbers = ours, np.array(numbers)
            if self.used and not source.names_only:  # Where a class that is absent has no name.
                self.unlabelled = tuple(sorted(set(range(len(ours))) - set(numbers)))
        else:
            self.names = self._own_numbering(stated)
        self._is_bounded = bool(ours)
        self.count = len(self.names or ()) or max(_USUAL_COUNT, max(in_use, default=0) + 1)
        if self.used and self._numbers is None and ours and max(in_use, default=0) >= self.count:
            raise self._unknown(max(in_use), source.name)

    def _own_numbering(self, stated: Sequence[str]) -> tuple[str, ...]:
        """COCO's ids begin at 1 and have gaps. A model uses them, or counts the classes from 0."""
        if self.source.names_only:
            return self._sorted_names(stated)
        named = [number for number, name in enumerate(stated) if name]
        if named != list(range(len(named))):
            said = self.outputs.said()
            if said - set(named) and max(said) < len(named):
                self._numbers = np.full(len(stated), -1)
                self._numbers[named] = np.arange(len(named))
                return tuple(stated[number] for number in named)
        return tuple(stated)

    def _sorted_names(self, stated: Sequence[str]) -> tuple[str, ...]:
        """VOC has no numbers. A model gives 0 to the background, or to the first class."""
        said = self.outputs.said()
        first = int(0 not in said and len(stated) in said)
        if (0 in said) == (len(stated) in said) or max(said) > len(stated):
            raise InputError(
                f"{self.source.name} names its classes ({listing(stated, 12)}), and the model only "
                "numbers them. Give their names in the model's order with --classes, with a name "
                "such as background for a number that it does not use."
            )
        self._numbers = np.arange(len(stated)) + first
        return ("",) * first + tuple(stated)

    def __call__(self, labels: Labels, index: Indices) -> Labels:
        labels, counts = labels.copy(), (labels[:, 1:, STATE] == COUNTED).sum(1)
        if counts.max() > MOST:
            raise InputError(
                f"{self.source.describe(int(index[counts.argmax()]))} has {counts.max():,} "
                f"objects, and at most {MOST:,} can be judged. Cut it into tiles."
            )
        rows, places = np.nonzero(labels[:, 1:, STATE])
        given = labels[rows, places + 1, CLASS].astype(np.int64)
        table = np.arange(self.count) if self._numbers is None else self._numbers
        numbers = np.where(given < len(table), table[given.clip(0, len(table) - 1)], -1)
        if self._numbers is None and not self._is_bounded:
            numbers = given
        is_object = labels[rows, places + 1, STATE] != CHECKED  # Others may be any class.
        if (strange := np.flatnonzero(((numbers < 0) | (given < 0)) & is_object)).size:
            where = self.source.describe(int(index[rows[strange[0]]]))
            raise self._unknown(int(given[strange[0]]), where)
        labels[rows, places + 1, CLASS] = numbers
        return labels

    def _unknown(self, number: int, where: str) -> InputError:
        return InputError(
            f"{where} has an object of class {number}, which is no class of the model "
            f"({listing(filter(None, self.names or ()), 12)}). Number the classes as the model "
            "does, or name its outputs in order with --classes."
        )
