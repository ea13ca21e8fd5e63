"""The parts that a task's metrics are made of. Each merges, so shards give the whole's value."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neurogauge.runtime.errors import unknown

_MOST_SCORES = 2**19  # Distinct ones, that an average precision holds before it rounds them.
_LEAST_FOR_A_LABEL = 64
_OVER_GROUPS = "mean", "min", "contrast"


class Statistic(ABC):
    """A metric on some inputs, in a form that can be joined with the same metric on others."""

    is_share: bool  # From 0 to 1, and higher is better. Only such a metric can be gated.

    @abstractmethod
    def merge(self, other: Self) -> Self:
        """The statistic of both sets of inputs together."""

    @property
    @abstractmethod
    def value(self) -> float | None:
        """None where the inputs do not define it."""


def _as_array(values: Any, dtype: type = np.float64) -> NDArray[Any]:
    """From a number, an array, or a tensor on any device."""
    return np.atleast_1d(np.asarray(values.cpu() if hasattr(values, "cpu") else values, dtype))


@dataclass(frozen=True, eq=False)
class Ratio(Statistic):
    """One sum divided by another, such as true positives by positives.

    Args:
        part: The sum above the line: one number, or one for each group, such as each class.
        whole: The sum below it, likewise. A group in which it is zero is left out.
        over_groups: `mean` or `min`: how the groups' ratios become one. `contrast` is a mean that
            needs two groups.
        is_share: Whether the value runs from 0 to 1 and higher is better, so that it can be gated.
    """

    part: Any
    whole: Any
    over_groups: str = "mean"
    is_share: bool = True

    def __post_init__(self) -> None:
        if self.over_groups not in _OVER_GROUPS:
            raise unknown("over_groups", self.over_groups, _OVER_GROUPS)
        part, whole = np.broadcast_arrays(_as_array(self.part), _as_array(self.whole))
        object.__setattr__(self, "part", part)
        object.__setattr__(self, "whole", whole)

    def merge(self, other: Self) -> Self:
        """The ratio on these inputs and those of `other` together."""
        sums = self.part + other.part, self.whole + other.whole
        return type(self)(*sums, self.over_groups, self.is_share)

    @property
    def value(self) -> float | None:
        """The mean or the least of the groups' ratios. None if too few have a `whole`."""
        ratios = self.part[self.whole > 0] / self.whole[self.whole > 0]
        if len(ratios) < (2 if self.over_groups == "contrast" else 1):
            return None
        return float(ratios.min() if self.over_groups == "min" else ratios.mean())


@dataclass(frozen=True, eq=False)
class AveragePrecision(Statistic):
    """The mean, over the labels that occur, of the area under precision against recall.

    It is exact for half a million distinct scores. Past that it drops their last binary digits,
    so that memory stays level; how many depends on all the inputs, and not on how they were split.
    """

    keys: NDArray[np.int64]  # Ascending: a label's number, above 32 bits that order its scores.
    positives: NDArray[np.int64]  # How many inputs with that score have the label.
    totals: NDArray[np.int64]  # How many have that score.
    dropped_bits: int = 0
    is_share = True

    @classmethod
    def of(cls, scores: Any, present: Any) -> Self:
        """Both are (inputs, labels)."""
        bits = (_as_array(scores, np.float32) + 0).view(np.int32).astype(np.int64)  # No minus zero.
        ordered = np.where(bits < 0, -1 - (bits + 2**31), bits) + 2**31
        keys = (ordered + (np.arange(bits.shape[1]) << 32)).ravel()
        return cls._counted(keys, _as_array(present, np.int64).ravel(), np.ones_like(keys), 0)

    def merge(self, other: Self) -> Self:
        return self._counted(
            np.concatenate([self.keys, other.keys]),
            np.concatenate([self.positives, other.positives]),
            np.concatenate([self.totals, other.totals]),
            max(self.dropped_bits, other.dropped_bits),
        )

    @classmethod
    def _counted(
        cls, keys: NDArray[Any], positives: NDArray[Any], totals: NDArray[Any], dropped: int
    ) -> Self:
        order = keys.argsort(kind="stable")
        keys = keys[order]
        room = max(_MOST_SCORES, _LEAST_FOR_A_LABEL * (int(keys[-1] >> 32) + 1))
        while len(starts := np.flatnonzero(np.diff(keys >> dropped, prepend=-1))) > room:
            dropped += 1
        counts = (np.add.reduceat(column[order], starts) for column in (positives, totals))
        return cls(keys[starts] >> dropped << dropped, next(counts), next(counts), dropped)

    @property
    def value(self) -> float | None:
        edges = np.flatnonzero(np.diff(self.keys >> 32)) + 1
        by_label = zip(np.split(self.positives, edges), np.split(self.totals, edges), strict=True)
        areas = [
            (positives[::-1] * positives[::-1].cumsum() / totals[::-1].cumsum()).sum()
            / positives.sum()
            for positives, totals in by_label
            if positives.any()
        ]
        return float(np.mean(areas)) if areas else None


@dataclass(frozen=True, eq=False)
class Spread(Statistic):
    """The mean cosine distance between the vectors of two different inputs."""

    total: NDArray[np.float64]  # The sum of the vectors, each scaled to a length of one.
    count: int
    is_share = True

    @classmethod
    def of(cls, vectors: Any) -> Self:
        """From (inputs, width). A vector of zeros has no direction, and is left out."""
        vectors = _as_array(vectors)
        lengths = np.linalg.norm(vectors, axis=1)
        directions = vectors[lengths > 0] / lengths[lengths > 0, None]
        return cls(directions.sum(0), len(directions))

    def merge(self, other: Self) -> Self:
        return type(self)(self.total + other.total, self.count + other.count)

    @property
    def value(self) -> float | None:
        if self.count < 2:
            return None
        cosine = (self.total @ self.total - self.count) / (self.count * (self.count - 1))
        return max(0.0, 1 - float(cosine))


Statistics = dict[str, Statistic]  # By the name of the metric.


def merged(one: Statistics, other: Statistics) -> Statistics:
    both = {name: one[name].merge(other[name]) for name in one if name in other}
    return one | other | both
