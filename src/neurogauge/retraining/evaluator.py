"""Which inputs a set of weights gets right: clean, and under each kind of mutation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from neurogauge.coverage.criterion import State
from neurogauge.data.source import Indices
from neurogauge.engine.loop import EvaluationLoop
from neurogauge.perturb.families import GROUPS
from neurogauge.perturb.mutating import Mutator
from neurogauge.perturb.pixels import require_pixels

Correctness = dict[str, NDArray[np.bool_]]  # For each condition, whether each input was right.
HEADLINE = ("clean", "mutated")


class Evaluator:
    """The same inputs under the same mutations, for any weights."""

    def __init__(self, run: EvaluationLoop, picks: Indices, mutator: Mutator, samples: int) -> None:
        """`picks` are in a stratified order. Each family is tried on the first `samples`."""
        self.run, self.picks, self.samples = run, picks, samples
        families = {family.name: family for family in (*GROUPS["all"], *mutator.families)}
        self.conditions = {"clean": replace(mutator, families=()), "mutated": mutator}
        self.conditions |= {name: mutator.only(family) for name, family in families.items()}
        self.labels = np.zeros(0, np.int64)  # Of the last evaluation, in the order of `clean`.

    def evaluate(
        self, activity: str, weights: State, conditions: Sequence[str] = ()
    ) -> Correctness:
        run, names = self.run, conditions or list(self.conditions)
        run.runner.net.load_state_dict(weights, strict=False)
        sample = torch.from_numpy(self.picks[: self.samples])
        rows: dict[str, list[NDArray[np.int64]]] = {name: [] for name in names}
        for batch in run.batches(activity, run.divided(np.sort(self.picks))):
            require_pixels(batch.x, run.name)
            sampled = batch[torch.isin(batch.index, sample)]
            for name in names:
                mutator, part = self.conditions[name], batch if name in HEADLINE else sampled
                if not len(part):
                    continue
                assert part.labels is not None
                outputs = run.runner.forward(
                    mutator(part.x, part.index) if mutator.families else part.x
                )
                run.require_finite(outputs, part)
                task = run.runner.task
                columns = part.index, task.right(outputs, part.labels), task.wanted(part.labels)
                rows[name].append(torch.stack([c.cpu().long() for c in columns], 1).numpy())
        marks, shares = {}, run.team.gather(rows)
        for name in names:
            table = np.concatenate([piece for share in shares for piece in share[name]])
            table = table[table[:, 0].argsort()]
            marks[name] = table[:, 1].astype(bool)
            self.labels = table[:, 2] if name == "clean" else self.labels
        return marks
