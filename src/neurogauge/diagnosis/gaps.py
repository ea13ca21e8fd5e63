"""Kinds of training input that the tests lack: DeepGauge's sections, read as missing lines."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from neurogauge.diagnosis.likeness import Whitening, nearest
from neurogauge.diagnosis.scanning import Scan
from neurogauge.diagnosis.statistics import at_least, shuffled, standardised

LEAST_TRAIN, LEAST_TEST = 500, 100
EXAMPLES = 50
_SECTIONS, _ROUNDS = 16, 4
_SIZES = (0.02, 0.04, 0.08, 0.16)  # Of a gap, as a share of the training inputs.
# The model has seen the training inputs, which moves them a little. A gap is more than that: the
# tests' share must be shown to be under the first of these, and measured under the second.
_SHOWN, _MEASURED = 0.75, 0.5
_SAME_KIND = 0.2  # The least cosine between the centres of two parts of one gap.
_ALPHA = 0.05 / (2 * len(_SIZES))


@dataclass(frozen=True)
class Region:
    examples: Tensor  # Rows of the training scan, the most typical first.
    train_share: float
    test_share: float
    fillers: Tensor | None  # Rows of the pool's scan.

    def widened(self, rim: "Region") -> "Region":
        fillers = [one for one in (self.fillers, rim.fillers) if one is not None]
        shares = self.train_share + rim.train_share, self.test_share + rim.test_share
        return Region(self.examples, *shares, torch.cat(fillers) if fillers else None)


@dataclass(frozen=True)
class _Inputs:
    sections: Tensor  # (inputs, neurons): the section that each value lies in.
    points: Tensor  # Unit vectors, by which inputs are near or far.
    rows: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "_Inputs":
        return _Inputs(self.sections[rows], self.points[rows], self.rows[rows])

    def __len__(self) -> int:
        return len(self.rows)


def find_gaps(train: Scan, test: Scan, pool: Scan | None, seed: int) -> list[Region]:
    reference = _neurons(train)
    low, high = torch.aminmax(reference, dim=0)
    whitening = Whitening.fitted(standardised(reference), 32, 1)

    def placed(scan: Scan) -> _Inputs:
        values, rows = _neurons(scan), torch.arange(len(scan))
        sections = ((values - low) * (_SECTIONS / (high - low + 1e-12))).clamp(0, _SECTIONS - 1)
        points = whitening(standardised(values, reference)).float()
        return _Inputs(sections.byte(), points, rows)[shuffled(rows, seed, "gaps")]

    trained, tested, others = placed(train), placed(test), pool and placed(pool)
    found, centres = list[Region](), list[Tensor]()
    for _ in range(_ROUNDS):
        if len(tested) < LEAST_TEST or not (proofs := list(_proofs(trained, tested))):
            break
        _, centre, edge, train_count, test_count = min(proofs, key=lambda proof: proof[0])
        closeness = trained.points @ centre
        around = closeness.topk(max(EXAMPLES, len(trained) // 8)).indices
        examples = around[_emptiness(trained, tested, around).argsort(descending=True, stable=True)]
        typical, shares = (
            trained[examples[:EXAMPLES]],
            (train_count / len(train), test_count / len(test)),
        )
        fillers = None
        if others:
            inside = others[others.points @ centre >= edge]
            fillers = inside.rows[(inside.points @ typical.points.mean(0)).argsort(descending=True)]
        region = Region(typical.rows, *shares, fillers)
        near = [n for n, earlier in enumerate(centres) if float(centre @ earlier) > _SAME_KIND]
        if near:
            found[near[0]] = found[near[0]].widened(region)
        else:
            found.append(region)
            centres.append(centre)
        trained, tested = trained[closeness < edge], tested[tested.points @ centre < edge]
    return found


def _neurons(scan: Scan) -> Tensor:
    """A small network has few neurons, so its maps' peaks and layout count as neurons too."""
    parts = [scan["values"]]
    if "peaks" in scan:
        parts.append(scan["peaks"][:, :: -(-scan["peaks"].shape[1] // 256)])
    if "middle" in scan:
        parts.append(scan["middle"][:, -32:])  # Its strongest directions.
    return torch.cat([part.float() for part in parts], 1)


def _proofs(train: _Inputs, test: _Inputs) -> Iterator[tuple[float, Tensor, float, int, int]]:
    """Find a region on each half of the data, and test it on the other half.

    Each proof is its p-value's logarithm, its centre and edge, and all the inputs that it holds.
    """
    for half in (0, 1):
        centre = _emptiest_place(train[half::2], test[half::2])
        trained, tested = train.points @ centre, test.points @ centre
        held_train, held_test = trained[1 - half :: 2], tested[1 - half :: 2]
        odds = len(held_train) / (_SHOWN * len(held_test))
        for size in _SIZES:
            edge = float(trained[half::2].quantile(1 - size))
            ours, theirs = int((held_train >= edge).sum()), int((held_test >= edge).sum())
            chance = at_least(ours, ours + theirs, odds / (1 + odds))
            if chance < math.log(_ALPHA) and theirs / len(held_test) < _MEASURED * size:
                yield (
                    chance,
                    centre,
                    edge,
                    int((trained >= edge).sum()),
                    int((tested >= edge).sum()),
                )


def _emptiest_place(train: _Inputs, test: _Inputs) -> Tensor:
    """The centre of some training inputs that are alike, and whose sections lack tests."""
    shortlist = _shortfall(train, test).topk(max(EXAMPLES, len(train) // 10)).indices
    points, emptiness = train.points[shortlist], _emptiness(train, test, shortlist)
    groups = nearest(points, points, max(10, len(shortlist) // 5))[1]
    centre: Tensor = points[groups[emptiness[groups].mean(1).max(0).indices]].mean(0)
    return centre / (centre.norm() + 1e-12)  # type: ignore[no-any-return]


def _shortfall(train: _Inputs, test: _Inputs) -> Tensor:
    """For each training input, how far the tests fall short in the sections that it lies in."""
    starts = _SECTIONS * torch.arange(train.sections.shape[1], dtype=torch.int32)
    ours, theirs = train.sections + starts, test.sections + starts
    expected, found = (
        s.flatten().bincount(minlength=_SECTIONS * len(starts)) for s in (ours, theirs)
    )
    expected = expected * len(test) / len(train)
    is_short = expected - found > 2 * expected.sqrt()
    return torch.where(is_short, ((expected + 1) / (found + 1)).log(), 0)[ours].sum(1)


def _emptiness(train: _Inputs, test: _Inputs, rows: Tensor) -> Tensor:
    """For these training inputs, the share of their neighbours that are no tests."""
    everyone = torch.cat([train.points, test.points])
    count = max(20, len(everyone) // 80)
    is_trained = nearest(train.points[rows], everyone, count)[1] < len(train)
    weights = torch.linspace(1, 0.5, is_trained.shape[1])  # The nearest settle a tie.
    return (is_trained * weights).sum(1) / weights.sum()
