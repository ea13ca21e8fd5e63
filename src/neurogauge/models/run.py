"""One model going through one data set."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from neurogauge.data.corpora import CorpusSource
from neurogauge.data.labels import class_numbers
from neurogauge.data.opening import Data, open_data
from neurogauge.data.source import Indices
from neurogauge.data.stream import Batch, Reading, Stream
from neurogauge.models.fingerprint import hash_tensors
from neurogauge.models.model import Model, as_model
from neurogauge.models.runner import Runner
from neurogauge.results.tally import Part, Tally
from neurogauge.runtime.errors import InputError, ModelError, listing, warn
from neurogauge.runtime.progress import progress_bar

_OUTPUT = (("output", slice(None)),)


class Run:
    """Yields batches whose labels are the model's class numbers, and keeps the tally.

    `classes` is the training set's order of named classes. `training` says that this data may
    set that order itself. Without `labels`, the data's own go unread.
    """

    def __init__(
        self,
        model: Model | nn.Module,
        data: Data,
        reading: Reading,
        classes: Sequence[str] | None = None,
        training: bool = False,
        labels: bool = True,
    ) -> None:
        self.reading, self.source = reading, open_data(data)
        self.name = self.source.name
        self.stream = Stream(self.source, reading)
        self.runner = Runner(as_model(model), self.stream.first(2), self.source)
        self.batch_size = reading.batch_size or self._usual_batch_size()
        order = self.runner.model.classes or classes
        self.class_names = None if order is None else tuple(order)
        self._labelled = labels and self.runner.classes is not None
        self._numbers = self._number_classes(training)
        self._restart_tally()

    def batches(
        self, activity: str, picks: Indices | None = None, size: int | None = None
    ) -> Iterator[Batch]:
        """The inputs, on the model's device; or only those at `picks`."""
        total = self.stream.size if picks is None else len(picks)
        with progress_bar(activity, total, self.reading.progress and bool(activity)) as advance:
            for batch in self.stream.batches(
                self.runner.preparation, size or self.batch_size, picks
            ):
                self._check_range(batch)
                x = batch.x.to(self.runner.device)
                yield replace(batch, x=x, labels=self._labels(batch))
                advance(len(batch))

    @property
    def labelled(self) -> bool:
        if self.source.labels is not None or not self._labelled:
            return self._labelled
        with closing(self.source.read(None, 1)) as chunks:
            return next(chunks).labels is not None

    def require_labels(self, job: str) -> None:
        if not self.labelled:
            raise InputError(f"{job} needs labels, and {self.name} has none that can be used.")

    def record(self, batch: Batch, logits: Tensor) -> None:
        """Count a batch, and the predictions on it, into the tally."""
        self.require_finite(logits, batch)
        self._inputs += len(batch)
        if batch.labels is not None:
            self._with_label += len(batch)
            self._correct += int(self.runner.task.right(logits, batch.labels).sum())

    def require_finite(
        self, values: Tensor, batch: Batch, layers: Sequence[tuple[str, slice]] = _OUTPUT
    ) -> None:
        """Name the first input, and its first layer, with NaN or infinity among `values`."""
        if math.isfinite(values.sum()) or (finite := values.isfinite().flatten(1)).all():
            return
        row = int((~finite).any(1).nonzero()[0])
        name, part = next((name, part) for name, part in layers if not finite[row, part].all())
        fault = "NaN" if values.flatten(1)[row, part].isnan().any() else "infinity"
        raise ModelError(
            f"Layer {name} holds {fault} for {self.source.describe(int(batch.index[row]))}. "
            "Check the weights and the preprocessing."
        )

    def tally(self) -> Tally:
        """The totals of the finished run."""
        skipped = sorted(self.stream.skipped)
        tally = self.take_tally()
        if skipped and tally.inputs:
            named = listing(map(self.source.describe, skipped), 3)
            warn(f"Skipped {len(skipped)} unreadable of {self.name}: {named}.")
        return self.checked(tally)

    def take_tally(self) -> Tally:
        """The totals since this was last called."""
        tally = Tally(
            name=self.name,
            inputs=self._inputs,
            labelled=self._with_label,
            correct=self._correct,
            skipped=len(self.stream.skipped),
            lowest=self._lowest,
            highest=self._highest,
            parts=(Part(self.identity(), self.reading.shard),),
        )
        self._restart_tally()
        return tally

    def checked(self, tally: Tally) -> Tally:
        """Refuse a run of no inputs, and warn of one that looks set up wrongly."""
        if not tally.inputs:
            raise InputError(f"{self.name} holds no readable inputs.")
        if not isinstance(self.source, CorpusSource):  # Whose inputs are all meant to fail.
            self._warn_near_chance(tally)
        return tally

    def _restart_tally(self) -> None:
        self._inputs = self._with_label = self._correct = 0
        self._lowest, self._highest = math.inf, -math.inf
        self.stream.skipped.clear()

    def _usual_batch_size(self) -> int:
        """As many inputs as keep a CPU's tensors near its cache, and neuron values small."""
        runner = self.runner
        room = 2**18 if runner.device.type == "cpu" else 2**23
        size = runner.pair[0].numel()
        by_input = max(room // size, min(8, 2**22 // size))
        return max(1, min(512, by_input, 2**23 // runner.layout.neurons))

    def _number_classes(self, training: bool) -> Indices | None:
        source, count = self.source, self.runner.classes
        given = self.runner.model.classes
        if given is not None and count is not None and len(given) != count:
            raise InputError(f"--classes names {len(given)} classes, but the model has {count}.")
        if source.labels is None or count is None or not self._labelled:
            return None
        numbers, names = None, source.class_names
        if names is not None:
            used = [names[position] for position in np.unique(source.labels)]
            numbers = class_numbers(names, used, self.class_names, self.name)
            if numbers is None:
                numbers = self._own_order(used if len(used) == count else names, count, training)
        if self._labelled:
            labels = source.labels if numbers is None else numbers[source.labels]
            self._require_known(labels, np.arange(len(labels)))
        return numbers

    def _own_order(self, order: Sequence[str], count: int, training: bool) -> Indices:
        """Number named classes in sorted order, as torchvision's ImageFolder does."""
        cause = f"{self.name} has {len(order)} classes ({listing(order, 12)}), the model {count}"
        if len(order) > count:
            raise InputError(f"{cause}. Check that the path is the folder of the classes.")
        if len(order) < count:
            self._labelled = training
            outcome = "They are numbered in sorted order" if training else "Its labels go unused"
            warn(f"{cause}. {outcome}; give every class, in order, with --classes.")
        self.class_names = tuple(order) if self._labelled else None
        position = {name: number for number, name in enumerate(order)}
        return np.array([position.get(name, 0) for name in self.source.class_names or ()])

    def _labels(self, batch: Batch) -> Tensor | None:
        if batch.labels is None or not self._labelled:
            return None
        labels = batch.labels.numpy()
        labels = labels if self._numbers is None else self._numbers[labels]
        self._require_known(labels, batch.index.numpy())
        return torch.from_numpy(labels).to(self.runner.device)

    def _require_known(self, labels: Indices, index: Indices) -> None:
        count = self.runner.classes or 0
        if (beyond := np.flatnonzero(labels >= count)).size:
            raise InputError(
                f"The label of {self.source.describe(int(index[beyond[0]]))} is "
                f"{labels[beyond[0]]}, but the model has {count} classes, 0 to {count - 1}. "
                "Number the labels from 0, or give their order with --classes."
            )

    def _check_range(self, batch: Batch) -> None:
        lowest, highest = map(float, torch.aminmax(batch.x))
        if not math.isfinite(lowest + highest):
            row = int((~batch.x.isfinite()).flatten(1).any(1).nonzero()[0])
            raise InputError(
                f"There is NaN or infinity in {self.source.describe(int(batch.index[row]))}, "
                f"before the first layer ({self.runner.layers[0].name}). Repair or remove it."
            )
        self._lowest, self._highest = min(self._lowest, lowest), max(self._highest, highest)

    def _warn_near_chance(self, tally: Tally) -> None:
        if tally.labelled < 10 or self.runner.classes is None:
            return
        accuracy, chance = tally.correct / tally.labelled, 1 / self.runner.classes
        if accuracy < chance + max(0.1, 2 * math.sqrt(chance * (1 - chance) / tally.labelled)):
            warn(
                f"Accuracy on {self.name} is {accuracy:.1%}, where chance is {chance:.1%}. Unless "
                "the inputs are adversarial, check the weights, the preprocessing (--mean, --std, "
                "--resize) and the class order (--classes)."
            )

    def identity(self) -> str:
        """A hash of the data's size, labels, sample and first inputs."""
        known = [array for array in (self.source.labels, self.stream.sample) if array is not None]
        tensors = [self.runner.pair, *map(torch.from_numpy, known)]
        return hash_tensors(tensors, str(self.source.size))
