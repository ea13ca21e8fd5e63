"""An audit's figures by name, and how they differ from another audit's."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from neurogauge.results.audit import Audit
from neurogauge.results.gates import Verdict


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
        for row in result["classes"]:
            for kind in ("recall", "precision"):
                add(f"{kind}:{row['name']}", row[kind], row[f"{kind}_samples"], "accuracy")
    if result := audit.results.get("coverage"):
        for name, value in result["coverage"].items():
            share = result["counts"][name]["total"] is not None
            add(name, value, result["inputs"], "profile", "coverage", share=share)
    if result := audit.results.get("fuzz"):
        add("survival", result["survival"], result["seeds"], "fuzz")
    if result := audit.results.get("tolerance"):
        for curve in result["curves"]:
            add(f"under:{curve['name']}", curve["worst"]["accuracy"], result["inputs"], "tolerance")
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
        hidden = {row.measure for row in of_classes} | {"answers"}
        return [row for row in self.rows if row.measure not in hidden] + moved[:10]

    def to_dict(self) -> dict[str, Any]:
        return {
            "against": self.against,
            "differences": list(self.differences),
            "measures": [row.to_dict() for row in self.rows],
        }
