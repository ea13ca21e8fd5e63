"""Fuzz one cohort of inputs: find its seeds, search around them, and shrink what fails."""

import math
import time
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
from neurogauge.fuzzing.corpus import Corpus, Outbox, image_name
from neurogauge.fuzzing.shrinking import shrink
from neurogauge.fuzzing.space import Space
from neurogauge.fuzzing.strategy import Strategy
from neurogauge.models.fingerprint import hash_image
from neurogauge.perturb.pixels import require_pixels
from neurogauge.results.cases import Case, as_answer
from neurogauge.results.manifest import CohortSearch

_LEAST_PASSES = 16  # For each seed, before a cohort gives up its turn on the clock.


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
            outputs = run.runner.forward(batch.x)
            run.record(batch, outputs)
            labels = task.predictions(outputs) if batch.labels is None else batch.labels
            right = task.right(outputs, labels)
            columns = batch.x.float().clamp(0, 1), labels, batch.index.to(right.device), outputs
            parts.append([column[right] for column in columns])
        if not sum(len(part[0]) for part in parts):
            return None
        x, labels, index, outputs = map(torch.cat, zip(*parts, strict=True))
        key = int(keys(run.reading.seed, "fuzz", torch.tensor(picks[:1])))
        return Arena(run, self.space, Batch(x, labels, index), outputs, key)

    def _shrink(self, arena: Arena) -> None:
        positions, size = arena.seeds.index.tolist(), self.run.batch_size
        wanted = [f for f in arena.failures if self.sink.wants((positions[f.row], f.outcome), True)]
        for start in range(0, len(wanted), size):
            self._save(arena, shrink(arena, wanted[start : start + size]), shrunk=True)

    def _save(self, arena: Arena, failures: list[Failure], shrunk: bool) -> None:
        white = self.space.white
        for failure in failures:
            seed, position = arena.seeds.x[failure.row], int(arena.seeds.index[failure.row])
            case = Case(
                image_name(position, failure.outcome, shrunk) + suffix_for(failure.image, white),
                as_answer(arena.labels[failure.row].tolist()),
                as_answer(arena.task.predictions(failure.output[None])[0].tolist()),
                position,
                hash_image(seed, white),
                *self.space.describe(seed, failure.point, failure.image),
                shrunk,
            )
            self.sink.add(case, failure.image, seed)
        self.sink.flush_if_due()
