"""Which answers changed: on the inputs as they are, and under each mutation."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from neurogauge.data.source import Indices
from neurogauge.diagnosis.columns import Columns, by_value
from neurogauge.differences.pair import Pair
from neurogauge.engine.metrics import MetricTotals
from neurogauge.perturb.mutating import Mutator
from neurogauge.results.cases import Answer, as_answer, spell
from neurogauge.results.paired import Paired
from neurogauge.results.paired_counts import PairedCounts

Mask = NDArray[np.bool_]
_ALPHA = 0.05


@dataclass(frozen=True)
class Changed:
    """One input on which the models answer differently."""

    label: Answer | None
    answers: tuple[Answer, Answer]
    confidences: tuple[float, float] | None


@dataclass(frozen=True)
class Answers:
    index: Indices
    # Whether each model is right, or for boxes and masks its counts. Without labels, the first is.
    before: NDArray[Any]
    after: NDArray[Any]
    broken: Mask
    fixed: Mask
    classes: Indices | None  # Each input's label or, without one, the first model's answer.
    changed: dict[int, Changed]  # By position.
    other_metrics: dict[str, float | None]
    measure: str  # `accuracy`, or the headline of a task with boxes or masks.

    def paired(self, rows: Any = slice(None)) -> Paired:
        return _paired(self.measure, self.before[rows], self.after[rows])


def compare_answers(pair: Pair) -> Answers:
    task, totals, changed, spatial = pair.task, MetricTotals(), {}, pair.first.runner.spatial
    has_classes, filled, credit = bool(pair.first.runner.classes), 0, 0.0
    columns: list[Tensor] = []
    for ours, theirs in pair.batches("Comparing"):
        first, other = pair.outputs(ours, theirs)
        pair.first.record(ours, first)
        labels = task.predictions(first) if ours.labels is None else ours.labels
        if ours.labels is not None:
            totals.add(task, other, labels)
            credit += float(task.credit(other, labels).sum())
        before, after = _marks(pair, first, labels), _marks(pair, other, labels)
        if spatial:  # An image can lose one part and gain another.
            broken, fixed = (
                spatial.worsened(*two, labels) for two in ((first, other), (other, first))
            )
        else:
            broken, fixed = before & ~after, after & ~before
        rows = ours.index, before, after, broken, fixed, labels if has_classes else broken
        # Made whole at once: a small array for each batch would pin the memory around it.
        size = len(columns[0]) if columns else len(pair.first.stream.positions())
        columns = columns or [torch.zeros(size, *one.shape[1:], dtype=one.dtype) for one in rows]
        for column, part in zip(columns, rows, strict=True):
            column[filled : filled + len(ours)] = part
        filled += len(ours)
        # Two outputs within a tolerance of each other may still lie on either side of the label's.
        for row in (pair.differ(first, other) | broken | fixed).nonzero().flatten().tolist():
            both, label = torch.stack([first[row], other[row]]), labels[[row, row]]
            one, two = map(as_answer, task.answers(both, label).tolist())
            changed[int(ours.index[row])] = Changed(
                None if ours.labels is None else as_answer(task.as_answers(label)[0].tolist()),
                (one, two),
                _confidences(both) if has_classes else None,
            )
    pair.other.sentinel.check()
    if not filled:
        pair.first.tally()  # Which says that nothing was readable.
    index, was, now, broke, mended, strata = (column[:filled].numpy() for column in columns)
    metrics = {name: statistic.value for name, statistic in totals.result(task).items()}
    if pair.first.labelled:
        metrics = {"accuracy": credit / filled} | metrics
    classes = strata if has_classes else None
    return Answers(index, was, now, broke, mended, classes, changed, metrics, _measure(pair))


def _marks(pair: Pair, outputs: Tensor, labels: Tensor) -> Tensor:
    spatial = pair.first.runner.spatial
    return spatial.counts(outputs, labels) if spatial else pair.task.right(outputs, labels)


def _measure(pair: Pair) -> str:
    return spatial.headline if (spatial := pair.first.runner.spatial) else "accuracy"


def _paired(measure: str, before: NDArray[Any], after: NDArray[Any]) -> Paired:
    if measure == "accuracy":
        return Paired.of(before, after)
    return PairedCounts.by(measure, before, after)


def _confidences(both: Tensor) -> tuple[float, float]:
    one, two = both.softmax(1).amax(1).tolist()
    return one, two


def by_class(found: Answers, names: tuple[str, ...] | None) -> list[dict[str, Any]]:
    """Each one's recall."""
    if found.measure != "accuracy":
        each = (
            PairedCounts.of_class(n, found.before, found.after)
            for n in range(found.before.shape[2])
        )
        return _judged([(spell(n, names), one) for n, one in enumerate(each) if one])
    numbers = [] if found.classes is None else np.unique(found.classes).tolist()
    return _judged([(spell(n, names), found.paired(found.classes == n)) for n in numbers])


def by_slice(found: Answers, columns: Columns) -> list[dict[str, Any]]:
    masks = (
        (name, np.isin(found.index, positions)) for name, positions in by_value(columns).items()
    )
    return _judged([(name, found.paired(mask)) for name, mask in masks if mask.any()])


def under_mutations(
    pair: Pair, picks: Indices, mutator: Mutator, clean_fall: float
) -> list[dict[str, Any]]:
    """A family counts as worse only if the other model loses more there than on clean inputs."""
    task, marks = pair.task, {family.name: list[list[Tensor]]() for family in mutator.families}
    for ours, theirs in pair.batches("Mutating", picks):
        for family in mutator.families:
            mutated = mutator.only(family).of_batch(task, ours)
            same = (
                mutated
                if ours is theirs
                else replace(theirs, x=mutator.only(family)(theirs.x, theirs.index))
            )
            first, other = pair.outputs(mutated, same)
            labels = task.predictions(first) if mutated.labels is None else mutated.labels
            rows = (
                _marks(pair, first, labels),
                _marks(pair, other, labels),
                pair.differ(first, other),
            )
            marks[family.name].append([column.cpu() for column in rows])
    pair.first.sentinel.check()
    pair.other.sentinel.check()
    tables = {
        name: [torch.cat(column).numpy() for column in zip(*own, strict=True)]
        for name, own in marks.items()
        if own
    }
    paired = [(name, _paired(_measure(pair), *table[:2])) for name, table in tables.items()]
    return [
        row | {"changed": int(tables[row["name"]][2].sum())}
        for row in _judged(paired, max(0, clean_fall))
    ]


def _judged(groups: list[tuple[str, Paired]], fall: float = 0) -> list[dict[str, Any]]:
    """The worst first. `worse` is corrected for the number of groups."""
    # Without labels nothing can be fixed, so any change would count.
    fall = min(0.99, fall + 0.005)
    return [
        {"name": name, **paired.to_dict(), "worse": paired.p_value(fall) < _ALPHA / len(groups)}
        for name, paired in sorted(groups, key=lambda group: group[1].change)
    ]
