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
    before: Mask  # Whether the first model is right. Without labels, it always is.
    after: Mask
    classes: Indices | None  # Each input's label or, without one, the first model's answer.
    changed: dict[int, Changed]  # By position.
    other_metrics: dict[str, float | None]


def compare_answers(pair: Pair) -> Answers:
    task, totals, changed = pair.task, MetricTotals(), {}
    has_classes, filled = bool(pair.first.runner.classes), 0
    # Made whole at once: a small array for each batch would pin the memory around it.
    table = torch.zeros(4, len(pair.first.stream.positions()), dtype=torch.long)
    for ours, theirs in pair.batches("Comparing"):
        first, other = pair.outputs(ours, theirs)
        pair.first.record(ours, first)
        labels = task.predictions(first) if ours.labels is None else ours.labels
        if ours.labels is not None:
            totals.add(task, other, labels)
        before, after = task.right(first, labels), task.right(other, labels)
        classes = labels if has_classes else before
        for row, column in enumerate((ours.index, before, after, classes)):
            table[row, filled : filled + len(ours)] = column
        filled += len(ours)
        # Two outputs within a tolerance of each other may still lie on either side of the label's.
        for row in (pair.differ(first, other) | (before != after)).nonzero().flatten().tolist():
            both, label = torch.stack([first[row], other[row]]), labels[[row, row]]
            one, two = map(as_answer, task.answers(both, label).tolist())
            changed[int(ours.index[row])] = Changed(
                None if ours.labels is None else as_answer(labels[row].tolist()),
                (one, two),
                _confidences(both) if has_classes else None,
            )
    pair.other.sentinel.check()
    index, was, now, strata = table[:, :filled].numpy()
    metrics = {name: statistic.value for name, statistic in totals.result(task).items()}
    if pair.first.labelled and len(now):
        metrics = {"accuracy": float(now.mean())} | metrics
    return Answers(index, was > 0, now > 0, strata if has_classes else None, changed, metrics)


def _confidences(both: Tensor) -> tuple[float, float]:
    one, two = both.softmax(1).amax(1).tolist()
    return one, two


def by_class(found: Answers, names: tuple[str, ...] | None) -> list[dict[str, Any]]:
    numbers = [] if found.classes is None else np.unique(found.classes).tolist()
    return _judged([(spell(n, names), _paired(found, found.classes == n)) for n in numbers])


def by_slice(found: Answers, columns: Columns) -> list[dict[str, Any]]:
    masks = (
        (name, np.isin(found.index, positions)) for name, positions in by_value(columns).items()
    )
    return _judged([(name, _paired(found, mask)) for name, mask in masks if mask.any()])


def under_mutations(
    pair: Pair, picks: Indices, mutator: Mutator, clean_fall: float
) -> list[dict[str, Any]]:
    """A family counts as worse only if the other model loses more there than on clean inputs."""
    task, marks = pair.task, {family.name: list[Tensor]() for family in mutator.families}
    for ours, theirs in pair.batches("Mutating", picks):
        for family in mutator.families:
            mutated = replace(ours, x=mutator.only(family)(ours.x, ours.index))
            same = (
                mutated
                if ours is theirs
                else replace(theirs, x=mutator.only(family)(theirs.x, theirs.index))
            )
            first, other = pair.outputs(mutated, same)
            labels = task.predictions(first) if ours.labels is None else ours.labels
            rows = task.right(first, labels), task.right(other, labels), pair.differ(first, other)
            marks[family.name].append(torch.stack(rows).cpu())
    pair.first.sentinel.check()
    pair.other.sentinel.check()
    tables = {name: torch.cat(own, 1).numpy() for name, own in marks.items() if own}
    paired = [(name, Paired.of(table[0], table[1])) for name, table in tables.items()]
    return [
        row | {"changed": int(tables[row["name"]][2].sum())}
        for row in _judged(paired, max(0, clean_fall))
    ]


def _paired(found: Answers, rows: Any) -> Paired:
    return Paired.of(found.before[rows], found.after[rows])


def _judged(groups: list[tuple[str, Paired]], fall: float = 0) -> list[dict[str, Any]]:
    """The worst first. `worse` is corrected for the number of groups."""
    fall = min(
        0.99, fall + 0.005
    )  # Without labels nothing can be fixed, so any change would count.
    return [
        {"name": name, **paired.to_dict(), "worse": paired.p_value(fall) < _ALPHA / len(groups)}
        for name, paired in sorted(groups, key=lambda group: group[1].change)
    ]
