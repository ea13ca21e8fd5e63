"""Which inputs a set of weights gets right: clean, and under each kind of mutation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from numpy.typing import NDArray

from neurogauge.coverage.criterion import State
from neurogauge.data.source import Indices
from neurogauge.data.stream import Batch
from neurogauge.engine.loop import EvaluationLoop
from neurogauge.engine.metrics import MetricTotals
from neurogauge.perturb.families import GROUPS
from neurogauge.perturb.mutating import Mutator
from neurogauge.perturb.pixels import require_pixels
from neurogauge.results.statistics import merged

HEADLINE = ("clean", "mutated")
_BY_CLASS = ""  # No condition has this name.


class Correctness(dict[str, NDArray[np.bool_]]):
    """For each condition, whether each input was right."""

    metrics: dict[str, float | None]  # On the clean inputs.
    # By the number of a class or label: whether it was recognised in each clean input that has it.
    recognised: dict[int, NDArray[np.bool_]]


class Evaluator:
    """The same inputs under the same mutations, for any weights."""

    def __init__(
        self,
        run: EvaluationLoop,
        picks: Indices,
        mutator: Mutator,
        samples: int,
        prepare: Callable[[Batch], Batch] | None = None,
    ) -> None:
        """`picks` are in a stratified order. Each family is tried on the first `samples`."""
        self.run, self.picks, self.samples, self.prepare = run, picks, samples, prepare
        # Classes that are to be named again. That takes some inputs from their neighbours, which
        # counts against the accuracy but not against those neighbours.
        self.restored: list[int] = []
        families = {family.name: family for family in (*GROUPS["all"], *mutator.families)}
        self.conditions = {"clean": replace(mutator, families=()), "mutated": mutator}
        self.conditions |= {name: mutator.only(family) for name, family in families.items()}

    def _by_class(
        self, batch: Batch, said: torch.Tensor, present: torch.Tensor
    ) -> NDArray[np.int64]:
        """For each label that is present: its input, whether it counts as found, and its class."""
        inputs, numbers = present.nonzero().T
        excused = said[:, self.restored].any(1) & ~present[:, self.restored].any(1)
        return _table(batch.index[inputs.cpu()], said[inputs, numbers] | excused[inputs], numbers)

    def evaluate(
        self, activity: str, weights: State, conditions: Sequence[str] = ()
    ) -> Correctness:
        run, names = self.run, conditions or list(self.conditions)
        run.runner.net.load_state_dict(weights, strict=False)
        sample = torch.from_numpy(self.picks[: self.samples])
        rows: dict[str, list[NDArray[np.int64]]] = {name: [] for name in (*names, _BY_CLASS)}
        task, totals = run.runner.task, MetricTotals()
        for batch in run.batches(activity, run.divided(np.sort(self.picks))):
            require_pixels(batch.x, run.name)
            batch = self.prepare(batch) if self.prepare else batch
            sampled = batch[torch.isin(batch.index, sample)]
            for name in names:
                mutator, part = self.conditions[name], batch if name in HEADLINE else sampled
                if not len(part):
                    continue
                assert part.labels is not None
                x = mutator(part.x, part.index) if mutator.families else part.x
                run.require_finite(outputs := run.runner.forward(x, side=part.side), part)
                rows[name].append(_table(part.index, task.right(outputs, part.labels)))
                if name == "clean":
                    totals.add(task, outputs, part.labels)
                    if (tables := task.by_output(outputs, part.labels)) is not None:
                        rows[_BY_CLASS].append(self._by_class(part, *tables))
        shares = run.team.gather((rows, totals.result(task)))

        def whole(name: str) -> NDArray[np.int64]:
            pieces = [piece for own, _ in shares for piece in own[name]]
            table = np.concatenate(pieces) if pieces else np.zeros((0, 3), np.int64)
            return table[table[:, 0].argsort(kind="stable")]

        result = Correctness({name: whole(name)[:, 1].astype(bool) for name in names})
        statistics, by_class = reduce(merged, (own for _, own in shares)), whole(_BY_CLASS)
        result.metrics = {"accuracy": float(result["clean"].mean())}
        result.metrics |= {name: statistic.value for name, statistic in statistics.items()}
        result.recognised = {
            number: by_class[by_class[:, 2] == number, 1].astype(bool)
            for number in np.unique(by_class[:, 2]).tolist()
        }
        return result


def _table(*columns: torch.Tensor) -> NDArray[np.int64]:
    return torch.stack([column.cpu().long() for column in columns], 1).numpy()
