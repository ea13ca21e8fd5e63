"""One model going through one data set."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from neurogauge.data.arrays import ArraySource
from neurogauge.data.corpora import CorpusSource
from neurogauge.data.opening import Data, open_data
from neurogauge.data.source import Indices, Source
from neurogauge.data.stream import Batch, Reading, Stream
from neurogauge.models.fingerprint import hash_tensors
from neurogauge.models.finite import Columns, Sentinel
from neurogauge.models.labelling import Labelling
from neurogauge.models.model import Model, as_model
from neurogauge.models.runner import Runner
from neurogauge.models.transfer import decoders, on_their_way
from neurogauge.results.tally import Part, Tally
from neurogauge.runtime.errors import InputError, listing, warn
from neurogauge.runtime.progress import progress_bar
from neurogauge.runtime.ranks import Team, current_team

_OUTPUT = (("output", slice(None)),)


class Run:
    """Yields batches whose labels are in the model's terms, and keeps the tally.

    `classes`, `training` and `labels` say how labels are read: see `Labelling`.
    """

    _correct: Tensor | int  # It stays on the device until it is asked for.
    _lowest: float
    _highest: float

    def __init__(
        self,
        model: Model | nn.Module,
        data: Data,
        reading: Reading,
        classes: Sequence[str] | None = None,
        training: bool = False,
        labels: bool = True,
    ) -> None:
        model = as_model(model)
        if model.task.tolerance is not None:  # Its labels are no strata.
            reading = replace(reading, blind=True)
        self.reading, self.source = reading, open_data(data)
        self.name = self.source.name
        self.stream = Stream(self.source, reading)
        self.runner = Runner(model, self.stream.first(2), self.source)
        self.batch_size = reading.batch_size or self._usual_batch_size()
        self.labelling = Labelling(self.runner, self.source, classes, training, labels)
        self.class_names = self.labelling.names
        self.sentinel = Sentinel(self.source)
        self.team = Team()  # Those who share the data, once it is divided.
        self._restart_tally()

    def batches(
        self, activity: str, picks: Indices | None = None, size: int | None = None
    ) -> Iterator[Batch]:
        """The inputs, on the model's device; or only those at `picks`."""
        total, device = self.stream.size if picks is None else len(picks), self.runner.device
        read = self.stream.batches(
            self.runner.preparation, size or self.batch_size, picks, decoders(device)
        )
        with progress_bar(activity, total, self.reading.progress and bool(activity)) as advance:
            for batch in on_their_way(map(self.admit, read), device):
                yield batch
                advance(len(batch))

    def admit(self, batch: Batch) -> Batch:
        """Check a batch's values, and put its labels in the model's terms."""
        lowest, highest = map(float, torch.aminmax(batch.x))
        if not math.isfinite(lowest + highest):
            row = int((~batch.x.isfinite()).flatten(1).any(1).nonzero()[0])
            raise InputError(
                f"There is NaN or infinity in {self.source.describe(int(batch.index[row]))}, "
                f"before the first layer ({self.runner.layers[0].name}). Repair or remove it."
            )
        self._lowest, self._highest = min(self._lowest, lowest), max(self._highest, highest)
        if batch.labels is None or not self.labelling.used:
            return replace(batch, labels=None)
        labels = self.labelling(batch.labels.numpy(), batch.index.numpy())
        return replace(batch, labels=torch.from_numpy(labels))

    def join_team(self) -> Team:
        """Agree with the other processes, if there are any, that all run the same job."""
        if (team := current_team()) != self.team:
            job = self.runner.setup.weights, self.identity(), self.reading.seed
            if any(other != job for other in team.gather(job)):
                raise InputError(
                    f"The processes of this job differ in weights, seed or data ({self.name}). "
                    "Give each the whole data set: it is divided here. To work in one process "
                    "only, call this inside `with neurogauge.alone():`."
                )
            self.team = team
        return team

    def divided(self, picks: Indices | None = None) -> Indices | None:
        """This process's share of `picks`, or of all inputs. `tally` then counts every share."""
        if (team := self.join_team()).size == 1:
            return picks
        picks = self.stream.positions() if picks is None else picks
        if len(picks) < team.size:
            raise InputError(f"{self.name} has too few inputs for {team.size} processes.")
        self._divided = True
        # Whole batches, so that each input is rounded as it would be in a single process.
        block = min(self.batch_size, len(picks) // team.size)
        return np.extract(np.arange(len(picks)) // block % team.size == team.rank, picks)

    @property
    def labelled(self) -> bool:
        if self.source.labels is not None or not self.labelling.used:
            return self.labelling.used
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
            self._correct = self._correct + self.runner.task.right(logits, batch.labels).sum()

    def require_finite(self, values: Tensor, batch: Batch, layers: Columns = _OUTPUT) -> None:
        self.sentinel.inspect(values, batch.index, layers)

    def tally(self) -> Tally:
        """The totals of the finished run."""
        team = self.team if self._divided else Team()
        shares = team.gather((set(self.stream.skipped), self.take_tally()))
        skipped = sorted(set().union(*(positions for positions, _ in shares)))
        tally = replace(Tally.of_pieces([piece for _, piece in shares]), skipped=len(skipped))
        if skipped and tally.inputs:
            named = listing(map(self.source.describe, skipped), 3)
            warn(f"Skipped {len(skipped)} unreadable of {self.name}: {named}.")
        return self.checked(tally)

    def tally_so_far(self) -> Tally:
        self.sentinel.check()
        return Tally(
            name=self.name,
            inputs=self._inputs,
            labelled=self._with_label,
            correct=int(self._correct),
            skipped=len(self.stream.skipped),
            lowest=self._lowest,
            highest=self._highest,
            parts=(Part(self.identity(), self.reading.shard),),
        )

    def take_tally(self) -> Tally:
        """The totals since this was last called."""
        tally = self.tally_so_far()
        self._restart_tally()
        return tally

    def resume(self, tally: Tally, skipped: Sequence[int]) -> None:
        """Go on counting from where an earlier run was saved."""
        self._inputs, self._with_label, self._correct = tally.inputs, tally.labelled, tally.correct
        self._lowest, self._highest = tally.lowest, tally.highest
        self.stream.skipped.update(skipped)

    def checked(self, tally: Tally) -> Tally:
        """Refuse a run of no inputs, and warn of one that looks set up wrongly."""
        if not tally.inputs:
            raise InputError(f"{self.name} holds no readable inputs.")
        if not isinstance(self.source, CorpusSource):  # Whose inputs are all meant to fail.
            self._warn_near_chance(tally)
        return tally

    def identity(self) -> str:
        """A hash of the data's size, labels, sample and first inputs."""
        known = [array for array in (self.source.labels, self.stream.sample) if array is not None]
        tensors = [self.runner.pair, *map(torch.from_numpy, known)]
        return hash_tensors(tensors, str(self.source.size))

    def conditions(self) -> list[object]:
        """All that results depend on, besides the data."""
        setup = self.runner.setup.to_dict()
        setup["setup"]["response"] = [float(f"{n:.3g}") for n in self.runner.setup.response]
        return [
            setup,
            self.runner.plan.output.key,
            self.class_names,
            replace(self.reading, progress=False),
        ]

    def fingerprint(self) -> list[object]:
        """The conditions, and what can be known of the data without reading it."""
        return [*self.conditions(), self.identity(), self.source.stamp()]

    def in_memory(self, picks: Indices) -> Source:
        """Some of the images, already prepared, as data of their own."""
        read = Batch.joined(list(self.batches("", picks)))
        source = ArraySource(self.name, read.x)
        source.labels = None if read.labels is None else read.labels.cpu().numpy()
        source.made_with = self.runner.setup
        return source

    def same_data(self, other: "Run") -> bool:
        """Whether both have the same size and begin alike, whatever their labels and samples."""

        def start(run: Run) -> str:
            batches = run.stream.batches(run.runner.preparation, count, np.arange(count))
            return hash_tensors(batch.x for batch in islice(batches, 1))

        count = min(8, self.source.size or 0)
        return bool(count) and self.source.size == other.source.size and start(self) == start(other)

    def _restart_tally(self) -> None:
        self._inputs = self._with_label = self._correct = 0
        self._lowest, self._highest = math.inf, -math.inf
        self._divided = False
        self.stream.skipped.clear()

    def _usual_batch_size(self) -> int:
        """As many inputs as keep a CPU's tensors near its cache, and neuron values small."""
        runner = self.runner
        room = 2**18 if runner.device.type == "cpu" else 2**23
        size = runner.pair[0].numel()
        by_input = max(room // size, min(8, 2**22 // size))
        return max(1, min(512, by_input, 2**24 // runner.layout.neurons))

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
