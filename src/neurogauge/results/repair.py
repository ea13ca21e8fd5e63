"""Repaired weights, what the guard said of them, and the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from neurogauge.results.paired import Paired
from neurogauge.results.setup import Setup
from neurogauge.results.shares import Share
from neurogauge.results.shown import Shown

HELD, HARMED, INCONCLUSIVE = "held", "harmed", "inconclusive"


@dataclass(frozen=True)
class Check:
    """One of the guard's comparisons: `clean`, `mutated`, a family, or `class NAME`."""

    name: str
    status: str
    p_value: float | None  # After correction.
    paired: Paired | None  # None for a class with no inputs.

    def to_dict(self) -> dict[str, Any]:
        figures = self.paired.to_dict() if self.paired else {"samples": 0}
        return {"name": self.name, "status": self.status, "p_value": self.p_value, **figures}


def accepts(checks: Sequence[Check]) -> bool:
    """Nothing was harmed, and the clean inputs were enough to tell."""
    return all(c.status == HELD if c.name == "clean" else c.status != HARMED for c in checks)


@dataclass(frozen=True)
class Refuzzed:
    survivors: Share
    failures: int

    def to_dict(self) -> dict[str, Any]:
        return {"failures": self.failures, **self.survivors.as_fields("survival")}


@dataclass(frozen=True, eq=False)
class Repair(Shown):
    """`before`, `after` and `control` map `clean`, `mutated` and each family to an accuracy."""

    setup: Setup = field(repr=False)
    method: str
    weights: dict[str, Any] = field(repr=False)  # For the module's `load_state_dict`.
    file: Path | None
    settings: dict[str, Any] = field(repr=False)
    step: int  # Of the checkpoint that was chosen.
    trained_on: tuple[str, ...] = field(repr=False)  # Families.
    guard_data: str = field(repr=False)
    checks: tuple[Check, ...] = field(repr=False)
    test_data: str = field(repr=False)
    harmed_on_test: tuple[str, ...] = field(repr=False)  # Although the guard accepted.
    changes: dict[str, Paired] = field(repr=False)  # From before to after.
    over_control: dict[str, Paired] | None = field(repr=False)  # From the control to after.
    cases: Paired | None = field(repr=False)  # On the cases that were trained on.
    fuzzing: dict[str, Refuzzed] = field(repr=False)  # `before` and `after`.
    notes: tuple[str, ...] = field(repr=False)
    # The task's metrics on the clean inputs of the evidence: of the repaired model, and before.
    metrics: dict[str, float | None] = field(default_factory=dict, repr=False)
    metrics_before: dict[str, float | None] = field(default_factory=dict, repr=False)

    @property
    def harmed(self) -> list[str]:
        return [check.name for check in self.checks if check.status == HARMED]

    @property
    def accepted(self) -> bool:
        return accepts(self.checks)

    @property
    def before(self) -> dict[str, float]:
        return {name: paired.before for name, paired in self.changes.items()}

    @property
    def after(self) -> dict[str, float]:
        return {name: paired.after for name, paired in self.changes.items()}

    @property
    def control(self) -> dict[str, float] | None:
        if self.over_control is None:
            return None
        return {name: paired.before for name, paired in self.over_control.items()}

    def to_dict(self) -> dict[str, Any]:
        def each(found: dict[str, Any] | None) -> dict[str, Any] | None:
            return found and {name: value.to_dict() for name, value in found.items()}

        plain = ("method", "step", "accepted", "harmed", "before", "after", "control")
        return {
            **self.setup.to_dict(),
            **self.settings,
            **{name: getattr(self, name) for name in (*plain, "guard_data", "test_data")},
            "file": self.file and str(self.file),
            "harmed_on_test": list(self.harmed_on_test),
            "trained_on": list(self.trained_on),
            "changes": each(self.changes),
            "over_control": each(self.over_control),
            "cases": self.cases and self.cases.to_dict(),
            "fuzzing": each(self.fuzzing),
            "guard": [check.to_dict() for check in self.checks],
            "notes": list(self.notes),
            "metrics": self.metrics,
            "metrics_before": self.metrics_before,
        }
