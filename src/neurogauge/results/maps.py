"""Feature maps, most vulnerable first."""

from dataclasses import asdict, dataclass, field
from typing import Any

from neurogauge.results.setup import Setup
from neurogauge.results.tally import Tally
from neurogauge.runtime.errors import require_at_least


@dataclass(frozen=True)
class FeatureMap:
    layer: str
    channel: int
    fvs: float
    constant: bool  # No mutation of any input moved it.
    fas: float | None = None


@dataclass(frozen=True)
class MapRanking:
    setup: Setup = field(repr=False)
    tally: Tally
    maps: tuple[FeatureMap, ...] = field(repr=False)
    mutations: tuple[str, ...]
    severity: float
    fill: float | str
    seed: int
    mutated_accuracy: float | None
    changed: float | None  # The share of predictions that the mutations changed.

    def top(self, count: int) -> list[FeatureMap]:
        require_at_least(1, count, "--top")
        return list(self.maps[:count])

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.setup.to_dict(),
            **self.tally.to_dict(),
            "mutations": list(self.mutations),
            "severity": self.severity,
            "fill": self.fill,
            "seed": self.seed,
            "mutated_accuracy": self.mutated_accuracy,
            "changed": self.changed,
            "maps": [asdict(entry) for entry in self.maps],
        }
