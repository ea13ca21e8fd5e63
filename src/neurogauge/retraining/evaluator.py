"""How well a set of weights does on each input: clean, and under each kind of mutation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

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
from neurogauge.results.paired import Paired
from neurogauge.results.paired_counts import PairedCounts
from neurogauge.results.statistics import merged

HEADLINE = ("clean", "mutated")
_BY_CLASS, _CREDIT = "", " "  # No condition has these names.
Marks = NDArray[Any]  # Whether each input was right; or, for boxes and masks, its `counts`.


class Correctness(dict[str, Marks]):
    """The marks under each condition."""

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
        restored: Sequence[int] = (),
    ) -> None:
        """`picks` are in a stratified order. Each family is tried on the first `samples`.

        The classes in `restored` are to be named again. That takes some inputs from their
        neighbours, which counts against the accuracy but not against those neighbours.
        """
        self.run, self.picks, self.samples, self.prepare = run, picks, samples, prepare
        self.restored = list(restored)
        families = {family.name: family for family in (*GROUPS["all"], *mutator.families)}
        self.conditions = {"clean": replace(mutator, families=()), "mutated": mutator}
        self.conditions |= {name: mutator.only(family) for name, family in families.items()}

    def paired(self, before: Marks, after: Marks) -> Paired:
        spatial = self.run.runner.spatial
        return (
            PairedCounts.by(spatial.headline, before, after)
            if spatial
            else Paired.of(before, after)
        )

    def by_class(self, before: Correctness, after: Correctness) -> list[Paired | None]:
        """Each class's recall on the clean inputs. None for one that no input has."""
        if spatial := self.run.runner.spatial:
            each = [
                PairedCounts.of_class(number, before["clean"], after["clean"])
                for number in range(spatial.count)
            ]
            return list(each[: max((n for n, one in enumerate(each) if one), default=-1) + 1])
        count = self.run.runner.classes or max(before.recognised, default=-1) + 1
        return [
            Paired.of(before.recognised[n], after.recognised[n]) if n in before.recognised else None
            for n in range(count)
        ]

    def _recognised(self, batch: Batch, said: torch.Tensor, present: torch.Tensor) -> "_Rows":
        """For each label that is present: its input, whether it counts as found, and its class."""
        inputs, numbers = present.nonzero().T
        excused = said[:, self.restored].any(1) & ~present[:, self.restored].any(1)
        found = torch.stack([said[inputs, numbers] | excused[inputs], numbers], 1)
        return _rows(batch.index[inputs.cpu()], found)

    def evaluate(
        self, activity: str, weights: State, conditions: Sequence[str] = ()
    ) -> Correctness:
        run, names = self.run, conditions or list(self.conditions)
        run.runner.net.load_state_dict(weights, strict=False)
        sample = torch.from_numpy(self.picks[: self.samples])
        rows: dict[str, list[_Rows]] = {name: [] for name in (*names, _BY_CLASS, _CREDIT)}
        task, totals = run.runner.task, MetricTotals()
        marked = run.runner.spatial.counts if run.runner.spatial else task.right
        for batch in run.batches(activity, run.divided(np.sort(self.picks))):
            require_pixels(batch.x, run.name)
            batch = self.prepare(batch) if self.prepare else batch
            sampled = batch[torch.isin(batch.index, sample)]
            for name in names:
                mutator, part = self.conditions[name], batch if name in HEADLINE else sampled
                if not len(part):
                    continue
                part = mutator.of_batch(task, part) if mutator.families else part
                assert part.labels is not None
                run.require_finite(outputs := run.runner.forward(part.x, side=part.side), part)
                rows[name].append(_rows(part.index, marked(outputs, part.labels)))
                if name == "clean":
                    totals.add(task, outputs, part.labels)
                    rows[_CREDIT].append(_rows(part.index, task.credit(outputs, part.labels)))
                    if (tables := task.by_output(outputs, part.labels)) is not None:
                        rows[_BY_CLASS].append(self._recognised(part, *tables))
        shares = run.team.gather((rows, totals.result(task)))

        def whole(name: str) -> NDArray[Any]:
            if not (pieces := [piece for own, _ in shares for piece in own[name]]):
                return np.zeros((0, 2), np.int64) if name == _BY_CLASS else np.zeros(0, bool)
            index, marks = map(np.concatenate, zip(*pieces, strict=True))
            in_order: NDArray[Any] = marks[index.argsort(kind="stable")]
            return in_order

        result = Correctness({name: whole(name) for name in names})
        statistics, by_class = reduce(merged, (own for _, own in shares)), whole(_BY_CLASS)
        result.metrics = {"accuracy": float(whole(_CREDIT).mean())}
        result.metrics |= {name: statistic.value for name, statistic in statistics.items()}
        result.recognised = {
            number: by_class[by_class[:, 1] == number, 0].astype(bool)
            for number in np.unique(by_class[:, 1]).tolist()
        }
        return result


_Rows = tuple[Indices, NDArray[Any]]  # Positions, and what is noted of each.


def _rows(index: torch.Tensor, noted: torch.Tensor) -> _Rows:
    return index.cpu().numpy(), noted.cpu().numpy()
