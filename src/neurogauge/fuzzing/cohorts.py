"""Fuzz one cohort of inputs: find its originals, search around them, and shrink what fails."""

import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from neurogauge.data.depth import suffix_for
from neurogauge.data.random_keys import keys
from neurogauge.data.source import Indices
from neurogauge.data.stream import Batch
from neurogauge.engine.loop import EvaluationLoop
from neurogauge.fuzzing.arena import Arena, Failure, Spent
from neurogauge.fuzzing.corpus import Corpus, Kept, Outbox, image_name
from neurogauge.fuzzing.shrinking import shrink
from neurogauge.fuzzing.space import Space
from neurogauge.fuzzing.strategy import Strategy
from neurogauge.models.fingerprint import hash_image
from neurogauge.perturb.pixels import require_pixels
from neurogauge.results.cases import Case, Fault, Original, as_answer
from neurogauge.results.manifest import CohortSearch

_LEAST_PASSES = 16  # For each original, before a cohort gives up its turn on the clock.


def split_cohorts(run: EvaluationLoop, least: int = 1) -> list[Indices]:
    """Stratified parts of the data. Budget moves within one, and a search resumes between two."""
    order = run.stream.shuffled("cohorts")
    size = max(16, min(256, 2**22 // run.runner.pair[0].numel()))
    count = min(len(order), max(least, math.ceil(len(order) / size)))
    return [np.sort(part) for part in np.array_split(order, count)]


@dataclass
class Search:
    run: EvaluationLoop
    space: Space
    strategy: Strategy
    passes: int
    shrinks: bool
    sink: Corpus | Outbox
    left: float  # Seconds of search. Shrinking is off the clock, as it is off the budget.
    seconds: float = 0.0
    model_seconds: float = 0.0

    def of_cohort(
        self, picks: Indices, share: float, advance: Callable[[int], None]
    ) -> CohortSearch:
        """Fuzz the inputs at `picks`, in about `share` of the time that is left."""
        started = time.monotonic()
        arena = self._arena(picks)
        tally = self.run.take_tally()
        if arena is None:
            self.left -= time.monotonic() - started
            advance(len(picks) * self.passes)
            return CohortSearch(tally, 0, 0, self.passes, 0, True)
        self._keep_controls(arena)
        arena.budget, saved, shown, cut = self.passes * len(arena), 0, 0, False

        def after_batch() -> None:
            nonlocal saved, shown, cut
            self._save(arena, arena.failures[saved:], shrunk=False)
            saved, done = len(arena.failures), arena.passes * len(picks) // len(arena)
            advance(done - shown)
            shown, spent = done, time.monotonic() - started
            had_turn = spent > share * self.left and arena.passes >= _LEAST_PASSES * len(arena)
            if (had_turn or spent > self.left) and arena.passes < arena.budget:
                cut = True
                raise Spent

        arena.after_batch, searching = after_batch, time.monotonic()
        with suppress(Spent):
            self.strategy.search(arena)
        advance(len(picks) * self.passes - shown)
        self.left -= time.monotonic() - started
        self.seconds += time.monotonic() - searching
        self.model_seconds += arena.model_seconds
        passes = arena.passes
        if self.shrinks:
            self._shrink(arena)
        allowance = 0 if cut else self.passes
        return CohortSearch(
            tally, len(arena), passes, allowance, arena.passes - passes, self.shrinks
        )

    def _arena(self, picks: Indices) -> Arena | None:
        run, task, parts = self.run, self.run.runner.task, []
        for batch in run.batches("", picks):
            require_pixels(batch.x, run.name, run.runner.images)
            outputs = run.runner.forward(batch.x, side=batch.side)
            run.record(batch, outputs)
            labels = task.predictions(outputs) if batch.labels is None else batch.labels
            right = task.can_break(outputs, labels)
            seeds = Batch(
                batch.x.float().clamp(0, 1), labels, batch.index.to(right.device), batch.side
            )
            parts.append((seeds[right], outputs[right]))
        if not sum(len(seeds) for seeds, _ in parts):
            return None
        seeds, outputs = Batch.joined([s for s, _ in parts]), torch.cat([o for _, o in parts])
        key = int(keys(run.reading.seed, "fuzz", torch.tensor(picks[:1])))
        return Arena(run, self.space, seeds, outputs, key)

    def _shrink(self, arena: Arena) -> None:
        positions, size = arena.seeds.index.tolist(), self.run.batch_size
        wanted = [f for f in arena.failures if self.sink.wants((positions[f.row], f.outcome), True)]
        for start in range(0, len(wanted), size):
            self._save(arena, shrink(arena, wanted[start : start + size]), shrunk=True)

    def _keep_controls(self, arena: Arena) -> None:
        """Offer the corpus the first few originals of each class."""
        offered = Counter[int]()
        for row, group in enumerate(arena.wanted.tolist()):
            offered[group] += 1
            if offered[group] <= self.sink.controls_each:
                self.sink.add_control(self._original(arena, row))

    def _original(self, arena: Arena, row: int) -> Kept:
        seeds, task, rows = arena.seeds, arena.task, slice(row, row + 1)
        label = arena.labels[rows]
        if not task.uses_labels:  # A replay works it out anew, for the model that it is given.
            label = task.answers(arena.outputs[rows], label)
        pixels = hash_image(seeds.x[row], self.space.white)
        excused = () if arena.excused is None else arena.excused[row].nonzero().flatten().tolist()
        original = Original(
            int(seeds.index[row]), pixels, as_answer(label[0].tolist()), tuple(excused)
        )
        return Kept(original, seeds.x[row], {name: s[row] for name, s in seeds.side.items()})

    def _save(self, arena: Arena, failures: list[Failure], shrunk: bool) -> None:
        task, white = arena.task, self.space.white
        for failure in failures:
            kept = self._original(arena, failure.row)
            position, pixels, label, excused = kept.original
            answer = task.answers(failure.output[None], arena.labels[failure.row][None])
            name = task.fault_name(failure.outcome - 1, label, self.run.class_names)
            change, size = self.space.describe(kept.image, failure.point, failure.image)
            case = Case(
                path=image_name(position, failure.outcome, shrunk)
                + suffix_for(failure.image, white),
                label=label,
                predicted=as_answer(answer[0].tolist()),
                seed=position,
                seed_hash=pixels,
                change=change,
                size=size,
                shrunk=shrunk,
                named_fault=None if name is None else Fault(failure.outcome, name, excused),
            )
            self.sink.add(case, failure.image, kept)
        self.sink.flush_if_due()
