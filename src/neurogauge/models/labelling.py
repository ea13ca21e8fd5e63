"""Put a data set's labels in the model's terms: its class numbers, or its outputs."""

from collections.abc import Sequence

import numpy as np

from neurogauge.data.labels import as_targets, class_numbers, require_classes
from neurogauge.data.source import Indices, Labels, Source
from neurogauge.models.runner import Runner
from neurogauge.runtime.errors import InputError, listing, warn


class Labelling:
    """`order` is the training set's order of named classes. `training` says that this data may
    set that order itself. Unless they are `used`, the data's labels go unread.
    """

    def __init__(
        self,
        runner: Runner,
        source: Source,
        order: Sequence[str] | None,
        training: bool,
        used: bool,
    ) -> None:
        self.runner, self.source = runner, source
        given, count = runner.model.classes, runner.classes
        if given is not None and count is not None and len(given) != count:
            raise InputError(f"--classes names {len(given)} classes, but the model has {count}.")
        self.names = given or (None if order is None else tuple(order))
        self.used = used and (count is not None or runner.regression)
        self._table: Labels | None = None  # What each of the source's names stands for.
        if self.used and source.class_names is not None:
            if count is None:
                self._table = as_targets(source.class_names, source.name)
            else:
                self._table = self._number(self._spelled(source.class_names), count, training)
        for names in (runner.model.published_classes, source.stated_classes):
            if len(names or ()) == count:
                self.names = self.names or names
        if self.used and source.labels is not None:
            self(source.labels, np.arange(len(source.labels)))  # A bad one is refused at once.

    def __call__(self, labels: Labels, index: Indices) -> Labels:
        labels = labels if self._table is None else self._table[labels]
        if (count := self.runner.classes) is None:
            return self._targets(labels.reshape(len(labels), -1), index)
        labels = require_classes(labels, self.source.name)
        if (beyond := np.flatnonzero(labels >= count)).size:
            raise InputError(
                f"The label of {self.source.describe(int(index[beyond[0]]))} is "
                f"{labels[beyond[0]]}, but the model has {count} classes, 0 to {count - 1}. "
                "Number the labels from 0, or give their order with --classes."
            )
        return labels

    def _targets(self, labels: Labels, index: Indices) -> Labels:
        if labels.shape[1] != (outputs := int(np.prod(self.runner.plan.layers[-2].shape))):
            raise InputError(
                f"{self.source.name} has {labels.shape[1]} numbers in a label, "
                f"but the model has {outputs} outputs."
            )
        if (bad := np.flatnonzero(~np.isfinite(labels).all(1))).size:
            where = self.source.describe(int(index[bad[0]]))
            raise InputError(f"The label of {where} is NaN or infinity. Repair or remove it.")
        return labels.astype(np.float32)

    def _spelled(self, numbers: Sequence[str]) -> Sequence[str]:
        """Numbered classes by their stated names, if the model's order holds those too."""
        order = self.names or self.runner.model.published_classes or ()
        known, stated = {n.casefold(): n for n in order}, self.source.stated_classes or ()
        spelled = {
            str(number): known.get(name.casefold(), "") for number, name in enumerate(stated)
        }
        if len(known) == len(order) and all(spelled.get(number) for number in numbers):
            return [spelled[number] for number in numbers]
        return numbers

    def _number(self, names: Sequence[str], count: int, training: bool) -> Indices:
        assert self.source.labels is not None
        used = [names[position] for position in np.unique(self.source.labels)]
        published = self.runner.model.published_classes or ()
        if self.names in (None, published) and len(published) == count:
            folded = [name.casefold() for name in published]
            if all(folded.count(name.casefold()) == 1 for name in used):
                return np.array([folded.index(n.casefold()) if n in used else 0 for n in names])
            self.names = None  # The data may name them otherwise, as ImageNet's folders do.
        numbers = class_numbers(names, used, self.names, self.source.name)
        if numbers is not None:
            return numbers
        # Sorted order, as in torchvision's ImageFolder.
        order = used if len(used) == count else names
        cause = (
            f"{self.source.name} has {len(order)} classes ({listing(order, 12)}), the model {count}"
        )
        if len(order) > count:
            raise InputError(f"{cause}. Check that the path is the folder of the classes.")
        if len(order) < count:
            self.used = training
            outcome = "They are numbered in sorted order" if training else "Its labels go unused"
            warn(f"{cause}. {outcome}; give every class, in order, with --classes.")
        folded = [name.casefold() for name in published]
        moved = [
            n
            for i, n in enumerate(order)
            if n.casefold() in folded and folded[i : i + 1] != [n.casefold()]
        ]
        if moved and len(order) == count and not self.runner.model.classes:
            raise InputError(
                f"Only some classes of {self.source.name} have the model's names "
                f"({listing(published, 12)}), and sorted order would misplace {listing(moved, 3)}. "
                "Rename the others, or give the order with --classes."
            )
        self.names = tuple(order) if self.used else None
        position = {name: number for number, name in enumerate(order)}
        return np.array([position.get(name, 0) for name in names])
