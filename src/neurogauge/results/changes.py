"""An audit's figures by name, and how they differ from another audit's."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from neurogauge.results.audit import Audit
from neurogauge.results.gates import Verdict

READABLE, RECOGNISED = "readable", "recognised"
# These say whether the other figures can be trusted, and are shown only when they cannot.
CHECKS = ("answers", READABLE, RECOGNISED)


class Measure(NamedTuple):
    value: float
    is_share: bool
    samples: int
    steady: bool  # False if the clock chose its inputs.


def measures(audit: Audit) -> dict[str, Measure]:
    """Under the names that gates use."""
    found: dict[str, Measure] = {}

    def add(name: str, value: float | None, samples: int, *steps: str, share: bool = True) -> None:
        if value is not None:
            steady = all(audit.steps[step].steady for step in steps)
            found[name] = Measure(value, share, samples, steady)

    if result := audit.results.get("accuracy"):
        add("accuracy", result["accuracy"], result["accuracy_samples"], "accuracy")
        add("answers", result["answers"], result["inputs"], "accuracy", share=False)
        if tested := [row for row in result["classes"] if row["recall_samples"]]:
            add(RECOGNISED, 1 - len(lost_classes(result)) / len(tested), len(tested), "accuracy")
        for row in result["classes"]:
            for kind in ("recall", "precision"):
                add(f"{kind}:{row['name']}", row[kind], row[f"{kind}_samples"], "accuracy")
    if result := audit.results.get("coverage"):
        for name, value in result["coverage"].items():
            share = result["counts"][name]["total"] is not None
            add(name, value, result["inputs"], "profile", "coverage", share=share)
    if result := audit.results.get("fuzz"):
        add("robust", robust(result), result["inputs"], "fuzz")
        add("survival", result["survival"], result["seeds"], "fuzz")
    if result := audit.results.get("tolerance"):
        for curve in result["curves"]:
            add(f"under:{curve['name']}", curve["worst"]["accuracy"], result["inputs"], "tolerance")
    if counts := unreadable(audit).values():
        skipped, size = max(counts, key=lambda count: count[0] / count[1])
        found[READABLE] = Measure(1 - skipped / size, True, size, True)
    return found


def robust(fuzzing: dict[str, Any]) -> float:
    """The share of all inputs that are right and survive. An older audit has only its parts."""
    return float((fuzzing["seeds"] - fuzzing["failing_seeds"]) / fuzzing["inputs"])


def lost_classes(accuracy: dict[str, Any]) -> list[str]:
    """Those that the model all but never gets right, on enough inputs to tell."""
    tested = [row for row in accuracy["classes"] if row["recall_samples"]]
    collapsed = 2 * accuracy["answers"] < len(tested)
    return [
        row["name"]
        for row in tested
        if row["recall"] < 0.05 and (collapsed or row["recall_samples"] >= 10)
    ]


def unreadable(audit: Audit) -> dict[str, tuple[int, int]]:
    """For each data set with inputs that were skipped: how many, and of how many."""
    steps = {"test": ("accuracy", "coverage"), "train": ("profile",), "pool": ("select",)}
    found = {}
    for data, names in steps.items():
        results = [audit[name] for name in names if name in audit.results]
        result = max(results, key=lambda one: one["skipped"], default=None)
        if result and result["skipped"]:
            found[data] = result["skipped"], result["skipped"] + result["inputs"]
    return found


@dataclass(frozen=True)
class Change:
    measure: str
    old: Measure
    new: Measure

    @property
    def amount(self) -> float:
        return self.new.value - self.old.value

    def to_dict(self) -> dict[str, Any]:
        both = {"old": self.old._asdict(), "new": self.new._asdict()}
        return {"measure": self.measure, "change": self.amount, **both}


@dataclass(frozen=True)
class Changes:
    against: str
    differences: tuple[str, ...]  # Which of the weights, data and options are not the same.
    rows: tuple[Change, ...] = field(repr=False)
    verdicts: tuple[Verdict, ...]

    @property
    def notable(self) -> list[Change]:
        """All but those of single classes, of which the ten that moved most."""
        of_classes = [row for row in self.rows if row.measure.startswith(("recall:", "precision:"))]
        moved = sorted((row for row in of_classes if row.amount), key=lambda row: -abs(row.amount))
        hidden = {row.measure for row in of_classes} | set(CHECKS)
        return [row for row in self.rows if row.measure not in hidden] + moved[:10]

    @property
    def fallen(self) -> list[Change]:
        """The classes whose recall fell, the furthest first."""
        rows = (row for row in self.rows if row.measure.startswith("recall:") and row.amount < 0)
        return sorted(rows, key=lambda row: row.amount)

    def to_dict(self) -> dict[str, Any]:
        return {
            "against": self.against,
            "differences": list(self.differences),
            "fallen": [row.measure.removeprefix("recall:") for row in self.fallen],
            "measures": [row.to_dict() for row in self.rows],
        }
