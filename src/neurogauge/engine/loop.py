"""One model going through one data set."""

import math
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from neurogauge.data.keeping import Shelf
from neurogauge.data.opening import Data, open_data
from neurogauge.data.readers.arrays import ArraySource
from neurogauge.data.readers.corpora import CorpusSource
from neurogauge.data.readers.ready import ReadyImages
from neurogauge.data.source import Indices, Labels, Source
from neurogauge.data.stream import Batch, ReadOptions, Stream
from neurogauge.engine import doubts
from neurogauge.engine.finite import Columns, FiniteCheck
from neurogauge.engine.metrics import MetricTotals
from neurogauge.engine.transfer import decoders, to_device
from neurogauge.models.defaults import defaults_of
from neurogauge.models.execution.observed_model import ObservedModel
from neurogauge.models.fingerprint import describe_code, hash_tensors
from neurogauge.models.inputs import parameters_of
from neurogauge.models.model import AnyModel, Model, as_model
from neurogauge.models.tracing.computation import hash_black_box, hash_sources
from neurogauge.results.setup import Setup
from neurogauge.results.tally import Part, Tally
from neurogauge.runtime.errors import InputError, ModelError, listing, warn
from neurogauge.runtime.processes import ProcessGroup, current_group
from neurogauge.runtime.progress import progress_bar
from neurogauge.runtime.shards import WHOLE
from neurogauge.tasks.labelling import Labelling, Outputs
from neurogauge.tasks.spatial import SpatialTask

_OUTPUT = (("output", slice(None)),)


def open_for(model: Model, data: Data) -> Source:
    """The same folder may hold classes, boxes and masks. The task decides which are read."""
    return open_data(data, model.task.annotations if isinstance(model.task, SpatialTask) else None)


class EvaluationLoop:
    """Yields batches whose labels are in the model's terms, and keeps the tally.

    `classes`, `training` and `labels` say how labels are read: see `Labelling`. `like` is the run
    on the training data, or its setup, whose order of columns and normalisation this data follows.
    """

    _correct: Tensor | float  # It stays on the device until it is asked for.
    _lowest: float
    _highest: float

    def __init__(
        self,
        model: AnyModel,
        data: Data,
        reading: ReadOptions,
        classes: Sequence[str] | None = None,
        training: bool = False,
        labels: bool = True,
        like: "EvaluationLoop | Setup | None" = None,
    ) -> None:
        model = as_model(model)
        if not model.task.has_classes:  # Its labels are no strata.
            reading = replace(reading, blind=True)
        self.reading, self.source = reading, open_for(model, data)
        self.name = self.source.name
        if model.classes:
            model.task.labelling.set_apart(self.source, model.classes)
        self.source.read_for(parameters_of(model.net))
        if like is not None:
            self._follow(like)
        self.stream = Stream(self.source, reading)
        self.runner = self._observe(model)
        self.batch_size = reading.batch_size or self._usual_batch_size()
        self._check_outputs(labels)
        self.labelling = self._read_labels(classes, training, labels)
        if self.runner.spatial and self.runner.has_answers:
            self.runner.task = self.runner.spatial.with_classes(self.labelling)
        self._unchanged: Callable[[], Tensor | None] = lambda: None  # The latest batch's inputs.
        self._reference: ObservedModel | None = None
        self._disputed: Tensor | None = None  # Right only in our order, and only in the rival's.
        self.class_names = self.labelling.names
        self.sentinel = FiniteCheck(self.source)
        self.team = ProcessGroup()  # Those who share the data, once it is divided.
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
            for batch in to_device(map(self.admit, read), device):
                self._unchanged = weakref.ref(batch.x)
                yield batch if self._reference is None else self._against_reference(batch)
                advance(len(batch))

    def kept_passes(self, batch: Batch) -> Shelf | None:
        """Where this model's passes of this data are kept, if `batch` is just as it was read."""
        runner, memory = self.runner, self.source.memory
        is_steady = self.source.decodes or isinstance(self.source, ArraySource)
        if not (memory and is_steady and runner.images) or runner.preparation.transform:
            return None
        maker = id(runner.model.net), runner.layout, runner.preparation, runner.normalisation
        if self._unchanged() is not batch.x or not memory.passes.is_for(maker):
            return None
        return memory.passes

    def label_by(self, reference: ObservedModel) -> None:
        """For a task without labels: give each input the answer of `reference` on its original."""
        self._reference, self._originals = reference, self.source.unchanged()

    def _against_reference(self, batch: Batch) -> Batch:
        assert self._reference is not None
        clean = batch
        if self._originals is not self.source:
            stream, picks = Stream(self._originals, ReadOptions()), batch.index.numpy()
            (clean,) = stream.batches(self.runner.preparation, len(picks), picks)
        outputs = self._reference.forward(clean.x, side=clean.side)
        return replace(batch, labels=self.runner.task.predictions(outputs))

    def admit(self, batch: Batch) -> Batch:
        """Check a batch's values, and put its labels in the model's terms."""
        lowest, highest = map(float, torch.aminmax(batch.x))
        if not math.isfinite(lowest + highest):
            row = int((~batch.x.isfinite()).flatten(1).any(1).nonzero()[0])
            raise InputError(
                f"There is NaN or infinity in {self.source.describe(int(batch.index[row]))}, "
                f"before the first layer ({self.runner.layers[0].name}). Repair or remove it."
            )
        if self.runner.undone is not None:
            batch = replace(batch, x=self.runner.undone.undo(batch.x))
            lowest, highest = map(float, torch.aminmax(batch.x))
        if (scaling := self.runner.normalisation) and not (
            self.runner.model.mean or self.runner.model.std
        ):
            # With no --mean or --std, the range is that which the network gets.
            lowest, highest = map(float, torch.aminmax(scaling.apply(batch.x)))
        self._lowest, self._highest = min(self._lowest, lowest), max(self._highest, highest)
        if batch.labels is None or not self.labelling.used:
            return replace(batch, labels=None)
        labels = self.labelling(batch.labels.numpy(), batch.index.numpy())
        return replace(batch, labels=torch.from_numpy(labels))

    def join_team(self) -> ProcessGroup:
        """Agree with the other processes, if there are any, that all run the same job."""
        if (team := current_group()) != self.team:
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
        if self._reference is not None:
            return True
        if self.source.labels is not None or self.source.annotated or not self.labelling.used:
            return self.labelling.used
        with closing(self.source.read(None, 1)) as chunks:
            return next(chunks).labels is not None

    def require_labels(self, job: str) -> None:
        if not self.labelled:
            raise InputError(f"{job} needs labels, and {self.name} has none that can be used.")

    def record(self, batch: Batch, logits: Tensor) -> None:
        """Count a batch, and the predictions on it, into the tally."""
        logits = logits.to(self.runner.device)  # Those of `Activations` may be elsewhere.
        self.require_finite(logits, batch)
        self._inputs += len(batch)
        task = self.runner.task
        if batch.labels is None and not task.uses_labels and self.runner.has_answers:
            self._metrics.add(task, logits, task.predictions(logits.detach()))
        if batch.labels is not None:
            self._metrics.add(task, logits, batch.labels)
            self._with_label += len(batch)
            right = task.credit(logits, batch.labels)
            self._correct = self._correct + right.sum()
            if (rival := self.labelling.rival) is not None:
                other = task.right(logits, batch.labels.new_tensor(rival)[batch.labels])
                disputed = torch.stack([right & ~other, other & ~right]).sum(1)
                self._disputed = disputed if self._disputed is None else self._disputed + disputed

    def require_finite(self, values: Tensor, batch: Batch, layers: Columns = _OUTPUT) -> None:
        self.sentinel.inspect(values, batch.index, layers)

    def tally(self) -> Tally:
        """The totals of the finished run."""
        team = self.team if self._divided else ProcessGroup()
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
            correct=torch.as_tensor(self._correct).item(),
            skipped=len(self.stream.skipped),
            lowest=self._lowest,
            highest=self._highest,
            parts=(Part(self.identity(), self.reading.shard, self.stream.is_limited),),
            statistics=self._metrics.result(self.runner.task),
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
        self._metrics = MetricTotals(tally.statistics)

    def checked(self, tally: Tally) -> Tally:
        """Refuse a run of no inputs, and warn of one that looks set up wrongly."""
        if not tally.inputs:
            raise InputError(f"{self.name} holds no readable inputs.")
        if not isinstance(self.source, CorpusSource):  # Whose inputs are all meant to fail.
            self._warn_of_rival_order()
            self._warn_near_chance(tally)
            if caution := self.runner.task.caution(tally.metrics):
                warn(caution)
        return tally

    def identity(self) -> str:
        """A quick hash of the data's size, labels, sample and first inputs. It tells which shards
        belong together, and proves nothing: for that there is `content`.
        """
        known = [array for array in (self.source.labels, self.stream.sample) if array is not None]
        tensors = [self.runner.pair, *map(torch.from_numpy, known)]
        return hash_tensors(tensors, str(self.source.size))

    def conditions(self) -> list[object]:
        """All that results depend on, besides the data: the weights, the code and the options."""
        runner = self.runner
        return [
            runner.setup.to_dict(),
            runner.computation,
            hash_sources(runner.network, runner.model.decode),
            hash_tensors([runner.on_pair()]),
            describe_code(type(runner.task)),
            hash_black_box(runner.net) if runner.black_box else "",
            runner.normalisation,
            [runner.plan.output.key, runner.plan.output.form],
            self.class_names,
            self.source.class_names,
            replace(self.reading, progress=False),
        ]

    def content(
        self, picks: Indices | None = None, stored: bool = False, seconds: float = math.inf
    ) -> str | None:
        """A hash of every input and label, or of those at `picks`; None if `seconds` run out.

        It is of what the transform makes of them too, unless it is only of what is `stored`.
        """
        total, deadline = 0, time.monotonic() + seconds
        preparation = None if stored else self.runner.preparation
        for number, part in enumerate(self.stream.hashes(preparation, self.batch_size, picks)):
            if number and time.monotonic() > deadline:
                return None
            total += part
        return hash_tensors([], f"{total} {self.source.class_names}")

    def fingerprint(self) -> list[object]:
        """This model on this data. Whatever is reused or resumed rests on it, or on its parts."""
        return [*self.conditions(), self.content()]

    def in_memory(self, picks: Indices) -> Source:
        """Some of the images, already prepared, as data of their own."""
        batches, source = list(self.batches("", picks)), self.source
        if self.runner.spatial:
            source = ReadyImages(self.name, batches, self.runner.spatial.annotations)
            source.main_input, source.stated_classes = self.source.main_input, self.class_names
        else:
            read = Batch.joined(batches)
            source = ArraySource(self.name, read.x)
            source.labels = None if read.labels is None else read.labels.cpu().numpy()
            source.give_side(self.source.main_input, read.side)
        source.made_with, source.normalisation = self.runner.setup, self.runner.normalisation
        return source

    def same_data(self, other: "EvaluationLoop") -> bool:
        """Whether both have the same size and begin alike, whatever their labels and samples."""

        def start(run: EvaluationLoop) -> str:
            batches = run.stream.batches(run.runner.preparation, count, np.arange(count))
            return hash_tensors(batch.x for batch in islice(batches, 1))

        count = min(8, self.source.size or 0)
        return bool(count) and self.source.size == other.source.size and start(self) == start(other)

    def _follow(self, like: "EvaluationLoop | Setup") -> None:
        if columns := (like.source.columns if isinstance(like, EvaluationLoop) else like.columns):
            self.source.arrange(columns)
        if isinstance(like, EvaluationLoop):
            self.source.normalisation = self.source.normalisation or like.runner.normalisation
            if (first := like.source.mask_values.first) is not None:
                self.source.mask_values.likely_first = first

    def _observe(self, model: Model) -> ObservedModel:
        try:
            return ObservedModel(model, self.stream.first(2), self.source)
        except ModelError as error:
            parameters = self.source.parameters
            if len(parameters.names) != 1 or not self.source.holds_more:
                raise
            # Its one parameter may be a dictionary of all that the data holds.
            self.source.read_for(replace(parameters, takes_mapping=True))
            try:
                return ObservedModel(model, self.stream.first(2), self.source)
            except InputError as other:
                raise error from other

    def _read_labels(self, order: Sequence[str] | None, training: bool, used: bool) -> Labelling:
        runner, model = self.runner, self.runner.model
        count = runner.classes or runner.task.output_count(runner.output_shape)
        names = model.classes, model.published_classes, order
        outputs = Outputs(count, *names, runner.task.ignore, self._classes_said)
        from_one = defaults_of(model.net).masks_from_one
        outputs = replace(outputs, from_one=from_one, tried=self._answers_tried)
        if runner.refusal or not runner.task.uses_labels:
            return Labelling(self.source, outputs, training, used=False)
        labelling = runner.task.labelling(self.source, outputs, training, used)
        if labelling.used and (known := self.source.labels) is not None:
            labelling(known, np.arange(len(known)))  # A bad one is refused at once.
        return labelling

    def _classes_said(self) -> set[int]:
        """A classifier's answers on a sample; or the classes of a detector's detections on the
        first inputs, however unsure it is of them.
        """
        if self.runner.classes:
            return set(self.runner.task.predictions(self._spread_outputs()[0]).tolist())
        runner, stream = (
            self.runner,
            Stream(self.source, replace(self.reading, limit=None, shard=WHOLE)),
        )
        read = stream.batches(runner.preparation, self.batch_size, stream.positions()[:32])
        undo = runner.undone.undo if runner.undone else lambda x: x
        said = [runner.forward(undo(b.x), side=b.side)[..., -1].unique() for b in read]
        return set(torch.cat(said).long().tolist()) - {-1}

    def _answers_tried(self) -> Iterator[tuple[Labels, Labels]]:
        """The model's answers, and the stored labels, for a few inputs from all over the data."""
        runner, reading = self.runner, replace(self.reading, limit=None, shard=WHOLE)
        picks = np.unique(np.linspace(0, (self.source.size or 12) - 1, 12).astype(np.int64))
        for batch in Stream(self.source, reading).batches(runner.preparation, 2, picks):
            assert batch.labels is not None
            x = runner.undone.undo(batch.x) if runner.undone else batch.x
            said = runner.task.predictions(runner.forward(x, side=batch.side))
            yield said.cpu().numpy(), batch.labels.numpy()

    def _spread_outputs(self) -> tuple[Tensor, Tensor | None]:
        """On inputs from all over the data, with any labels as they are stored."""
        runner = self.runner
        stream = Stream(self.source, replace(self.reading, limit=None, shard=WHOLE))
        count = min(doubts.INPUTS, self.source.size or doubts.INPUTS)
        # Spread out, since folders hold their classes one after another.
        picks = np.linspace(0, (self.source.size or count) - 1, count).round().astype(np.int64)
        read = list(stream.batches(runner.preparation, self.batch_size, picks))
        undo = runner.undone.undo if runner.undone else lambda x: x
        labels = [batch.labels for batch in read if batch.labels is not None]
        logits = torch.cat([runner.forward(undo(b.x), side=b.side) for b in read])
        return logits, torch.cat(labels) if labels else None

    def _check_outputs(self, with_labels: bool) -> None:
        runner = self.runner
        sample = cache(self._spread_outputs)
        if runner.has_answers:
            form = runner.model.output
            runner.task = runner.task.fitted(form, runner.on_pair, lambda: sample()[0])
        if ambiguity := doubts.why_ambiguous(runner, sample):
            if with_labels and sample()[1] is not None:
                raise ModelError(ambiguity)
            runner.refusal = ambiguity
        elif refusal := doubts.why_not_classes(runner, sample):
            if with_labels and self.source.labels is not None:
                warn(f"The labels of {self.name} go unused. {refusal}")
            runner.refusal = refusal

    def _warn_of_rival_order(self) -> None:
        ours, theirs = (0, 0) if self._disputed is None else self._disputed.tolist()
        if theirs - ours > 2 * math.sqrt(ours + theirs):
            rival = self.labelling.rival
            assert rival is not None
            warn(
                f"The model gets {theirs - ours:,} more inputs of {self.name} right if its classes "
                "are in the order of torchvision's ImageFolder, which puts 10 before 2. If it was "
                "trained so, give that order with --classes "
                f"{','.join(map(str, np.argsort(rival)[:12]))}{',…' if len(rival) > 12 else ''}."
            )

    def _restart_tally(self) -> None:
        self._inputs = self._with_label = 0
        self._correct = 0
        self._lowest, self._highest = math.inf, -math.inf
        self._divided, self._metrics = False, MetricTotals()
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
            sample = f" in a sample of {tally.labelled:,}" if tally.is_sample else ""
            warn(
                f"Accuracy on {self.name} is {accuracy:.1%}{sample}, where chance is {chance:.1%}. "
                "Unless the inputs are adversarial, check the weights, the preprocessing (--mean, "
                "--std, --resize) and the class order (--classes)."
            )
