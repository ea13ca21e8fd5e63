"""What only all the inputs together can show: a lost class, a drift, a first model at chance."""

import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor

from neurogauge.differences import boxes
from neurogauge.differences.faults import classes_lost
from neurogauge.results.cases import spell
from neurogauge.tasks.base import Task
from neurogauge.tasks.detection import Detection
from neurogauge.tasks.spatial import SpatialTask

_KEPT, _SHUFFLES = 512, 8  # Inputs whose answers are tried against the labels of others.


class Totals:
    """`labelled` is false where the labels are only the first model's answers."""

    def __init__(self, task: Task, inputs: int, labelled: bool) -> None:
        self.task, self.labelled = task, labelled
        self.ways: Counter[str] = Counter()
        self._inputs = self._exposed = 0
        self._step = inputs // _KEPT + 1
        self._counts: Tensor | None = None  # Of the first, by class: found, labelled and said.
        self._classes: Tensor | None = None  # Inputs, by class: held, lost and gained.
        self._rise: Tensor | None = None  # In the error.
        self._objects: list[Tensor] = []
        self._kept: list[tuple[Tensor, Tensor]] = []

    def add(self, first: Tensor, other: Tensor, labels: Tensor, faults: dict[str, Tensor]) -> None:
        task = self.task
        self.ways.update({way: int(rows.sum()) for way, rows in faults.items() if way})
        exposed = task.right(first, labels)
        if (tables := classes_lost(task, first, other, labels)) is None:
            rows = slice(-self._inputs % self._step, None, self._step)
            self._kept.append((first[rows].clone(), labels[rows].clone()))
        else:
            held, lost = tables
            back = classes_lost(task, other, first, labels) if self.labelled else None
            gained = back[1] if back else torch.zeros_like(lost)
            self._classes = _plus(self._classes, torch.stack([held, lost, gained]).sum(1))
            self._counts = _plus(self._counts, _counts(task, first, labels))
            if task.separate_ways:  # Those with nothing to find can still gain a fault.
                exposed = exposed | held.any(1)
        was, now = task.errors(first, labels), task.errors(other, labels)
        if was is not None and now is not None:
            self._rise = _plus(self._rise, (now - was).clamp(max=1e30).sum())
        if isinstance(task, Detection):
            self._objects.append(boxes.found_by_both(task, first, other, labels).cpu())
        self._inputs += len(first)
        self._exposed += int(exposed.sum())

    def to_dict(self, names: tuple[str, ...] | None) -> dict[str, Any]:
        table = [] if self._classes is None else self._classes.T.tolist()
        rise = None if self._rise is None else float(self._rise) / self._inputs
        return {
            "ways": dict((+self.ways).most_common()),
            "breakable": self._exposed,
            "skill": self._skill(),
            "classes": [
                {"name": spell(number, names), "held": held, "lost": lost, "gained": gained}
                for number, (held, lost, gained) in enumerate(table)
                if held
            ],
            "error_rise": rise,
            "boxes": self._boxes(),
        }

    def _skill(self) -> dict[str, float]:
        """The first model's score, that of the same answers dealt out at random, and the number
        of things that they are measured on.
        """
        if self._counts is None:
            outputs, labels = (torch.cat(column) for column in zip(*self._kept, strict=True))
            seeded, size = torch.Generator().manual_seed(0), len(outputs)
            orders = (torch.randperm(size, generator=seeded).tolist() for _ in range(_SHUFFLES))
            right = sum(int(self.task.right(outputs[one], labels).sum()) for one in orders)
            score = int(self.task.right(outputs, labels).sum()) / size
            return {"score": score, "chance": right / size / _SHUFFLES, "samples": size}
        found, true, said = self._counts.double()
        # A box at random finds nothing. Any other answer is right as often as its class is true.
        units = math.inf if isinstance(self.task, Detection) else self._inputs
        if isinstance(self.task, SpatialTask):
            units = units if math.isinf(units) else max(1, int(true.sum()))
        whole = max(1, float(true.sum() + said.sum()) / 2)
        return {
            "score": float(found.sum()) / whole,
            "chance": float(true @ said) / units / whole,
            "samples": max(self._inputs, int(true.sum())),
        }

    def _boxes(self) -> dict[str, Any] | None:
        """Of the objects that both detectors find."""
        if not self._objects or not len(rows := torch.cat(self._objects).numpy()):
            return None
        return {
            "objects": len(rows),
            "iou": [float(rows[:, column].mean()) for column in (0, 2)],
            "order_kept": boxes.order_kept(rows[:, 1], rows[:, 3]),
        }


def _plus(total: Tensor | None, part: Tensor) -> Tensor:
    return part.cpu() if total is None else total + part.cpu()


def _counts(task: Task, outputs: Tensor, labels: Tensor) -> Tensor:
    if isinstance(task, SpatialTask):
        return task.counts(outputs, labels).sum(0)
    tables = task.by_output(outputs, labels)
    assert tables is not None
    said, true = tables
    return torch.stack([said & true, true, said]).sum(1)
