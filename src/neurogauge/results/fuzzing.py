"""What a fuzzing run found, and what a replay of it shows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from neurogauge.results.cases import Answer, Case
from neurogauge.results.setup import SCHEMA, Setup
from neurogauge.results.shares import Share
from neurogauge.results.shown import Shown
from neurogauge.results.tally import Tally

MAX_LOST = 0.1  # Seeds that broke are near a boundary, so any retraining loses a few.


@dataclass(frozen=True)
class Group:
    """The failures of one fault type, or of one mutation."""

    name: str
    failures: int
    smallest: Case

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "failures": self.failures, "smallest": self.smallest.to_dict()}


@dataclass(frozen=True, eq=False)
class Fuzzing(Shown):
    """It is also a path, that of its corpus, and so serves wherever data does."""

    setup: Setup = field(repr=False)
    tally: Tally = field(repr=False)
    folder: Path
    settings: dict[str, Any] = field(repr=False)
    classes: tuple[str, ...] | None = field(repr=False)
    cases: tuple[Case, ...] = field(repr=False)
    seeds: int
    passes: int
    shrink_passes: int
    setup_passes: int  # To find the seeds, and whatever guides the strategy.
    complete: bool  # Whether every seed had its passes before the time ran out.
    deleted: int  # Cases whose rows a user has taken out.
    seconds: float = field(repr=False)  # Of this call's search, without the shrinking.
    model_seconds: float = field(repr=False)  # The part of that inside the model.
    notes: tuple[str, ...] = field(repr=False)
    # A corpus that was given no folder lasts as long as this does.
    keeper: object = field(default=None, repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def failures(self) -> int:
        return len(self.cases)

    @property
    def failing_seeds(self) -> int:
        return len({case.seed for case in self.cases})

    @property
    def survivors(self) -> Share:
        return Share(self.seeds - self.failing_seeds, self.seeds)

    @property
    def robust(self) -> Share:
        """The inputs that are right and survive, among all. Unlike survival, errors lower it."""
        right = self.tally.correct if self.tally.labelled else self.seeds
        broken = {case.seed for case in self.cases if not case.original.excused}
        return Share(right - len(broken), self.tally.inputs)

    @property
    def by_fault(self) -> list[Group]:
        return self._groups(lambda case: [case.fault(self.classes)])

    @property
    def by_mutation(self) -> list[Group]:
        """A failure counts for each mutation that it needs."""
        return self._groups(lambda case: case.mutations)

    def _groups(self, names: Callable[[Case], Iterable[str]]) -> list[Group]:
        members = defaultdict(list)
        for case in sorted(self.cases, key=lambda case: (len(case.mutations), case.size)):
            for name in names(case):
                members[name].append(case)
        groups = (Group(name, len(cases), cases[0]) for name, cases in members.items())
        return sorted(groups, key=lambda group: (-group.failures, group.name))

    def to_dict(self) -> dict[str, Any]:
        counts = ("seeds", "failing_seeds", "failures", "passes", "shrink_passes", "setup_passes")
        return {
            **self.setup.to_dict(),
            **self.tally.to_dict(),
            **self.settings,
            **{name: getattr(self, name) for name in (*counts, "complete", "deleted")},
            **self.survivors.as_fields("survival"),
            **self.robust.as_fields("robust"),
            "notes": list(self.notes),
            "by_fault": [group.to_dict() for group in self.by_fault],
            "by_mutation": [group.to_dict() for group in self.by_mutation],
        }


@dataclass(frozen=True)
class Replayed:
    case: Case
    predicted: Answer  # Now.
    failing: bool
    new: bool  # Failing, where the baseline does not have it failing.
    words: tuple[str, str] = ("", "")  # The label and the answer, as the task spells them.

    def to_dict(self) -> dict[str, Any]:
        now = list(self.predicted) if isinstance(self.predicted, tuple) else self.predicted
        known = {"id": self.case.id, **self.case.to_dict()}
        return {**known, "now": now, "failing": self.failing, "new": self.new}


@dataclass(frozen=True)
class ReplayedSeed:
    """The unchanged input behind some cases. The model that was fuzzed got it right."""

    seed: int
    id: str  # The hash of its pixels.
    label: Answer
    predicted: Answer
    failing: bool
    lost: bool  # Failing, where the baseline does not have it failing.


@dataclass(frozen=True, eq=False)
class Replay(Shown):
    setup: Setup | None = field(repr=False)  # None if the corpus is empty, and nothing ran.
    folder: Path
    classes: tuple[str, ...] | None = field(repr=False)
    results: tuple[Replayed, ...] = field(repr=False)
    has_baseline: bool
    seeds: tuple[ReplayedSeed, ...] = field(default=(), repr=False)  # An old corpus has none.
    max_lost: float = MAX_LOST
    metrics: dict[str, float | None] = field(default_factory=dict, repr=False)  # On the cases.

    @property
    def cases(self) -> int:
        return len(self.results)

    @property
    def still_failing(self) -> int:
        return sum(result.failing for result in self.results)

    @property
    def newly_failing(self) -> int:
        """Without a baseline, every failure is new."""
        return sum(result.new for result in self.results)

    @property
    def lost_seeds(self) -> int:
        return sum(seed.lost for seed in self.seeds)

    @property
    def lost_classes(self) -> list[int]:
        """Those with every seed lost, and too many seeds for that to be chance at `max_lost`."""
        held = Counter(seed.label for seed in self.seeds if isinstance(seed.label, int))
        kept = {seed.label for seed in self.seeds if not seed.lost}
        return sorted(
            label
            for label, count in held.items()
            if label not in kept and len(held) * self.max_lost**count < 0.05
        )

    @property
    def seeds_hold(self) -> bool:
        return self.lost_seeds <= self.max_lost * len(self.seeds) + 1e-9 and not self.lost_classes

    @property
    def passed(self) -> bool:
        return not self.newly_failing and self.seeds_hold

    def to_dict(self) -> dict[str, Any]:
        return {
            **(self.setup.to_dict() if self.setup else {"schema": SCHEMA}),
            "cases": self.cases,
            "still_failing": self.still_failing,
            "newly_failing": self.newly_failing,
            "passed": self.passed,
            "metrics": self.metrics,
            "seeds": len(self.seeds),
            "lost_seeds": self.lost_seeds,
            "lost_classes": self.lost_classes,
            "max_lost": self.max_lost,
            "results": [result.to_dict() for result in self.results],
            "seed_results": [
                {k: list(v) if isinstance(v, tuple) else v for k, v in vars(seed).items()}
                for seed in self.seeds
            ],
        }
