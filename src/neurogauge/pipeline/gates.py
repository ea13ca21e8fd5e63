"""`--fail-under`: thresholds on a coverage or an audit."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from neurogauge.coverage.table import is_built_in, parse_criterion
from neurogauge.results.changes import Measure
from neurogauge.results.coverage import Coverage
from neurogauge.results.gates import Verdict
from neurogauge.runtime.errors import InputError, listing, warn

Gates = str | Iterable[str]

_GATE = re.compile(r"\s*(.+?)\s*=\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*")
_BETWEEN = re.compile(r"(?<=[\d%]),(?=[^=]*=)")  # A class's name may hold a comma too.


@dataclass(frozen=True)
class Gate:
    measure: str
    least: float
    per_cent: bool

    def verdict(self, value: float, is_share: bool) -> Verdict:
        if is_share and self.least > 1:
            raise InputError(
                f"{self.measure} is a share, so it never reaches {self.least:g}. "
                "Write --fail-under with a fraction or a per cent sign: 0.6 or 60%."
            )
        if self.per_cent and not is_share:
            raise InputError(f"{self.measure} is not a share. Give --fail-under a plain number.")
        return Verdict(self.measure, self.least, value, is_share)

    def judge(self, coverage: Coverage) -> Verdict:
        require_measured([self], [*coverage, "accuracy"])
        if self.measure != "accuracy":
            total = coverage.scores[self.measure].total
            return self.verdict(coverage[self.measure], total is not None)
        if coverage.accuracy is None:
            raise InputError("--fail-under accuracy needs a suite with labels.")
        return self.verdict(coverage.accuracy, True)

    def judge_among(self, found: Mapping[str, Measure]) -> Verdict:
        """A share of nothing, such as the recall of a class with no inputs, counts as zero."""
        if self.measure not in found:
            warn(f"There are no inputs to judge {self.measure} by, so it counts as zero.")
        measure = found.get(self.measure, Measure(0, self.least <= 1, 0, True))
        return self.verdict(measure.value, measure.is_share)


def parse_gates(texts: Gates) -> list[Gate]:
    gates = []
    for given in [texts] if isinstance(texts, str) else texts:
        for text in _BETWEEN.split(given):
            if (match := _GATE.fullmatch(text)) is None:
                raise InputError(
                    f"--fail-under takes a measure and its least value, such as kmnc@1000=60%, "
                    f"tknp@1=500 or accuracy=0.95, not '{text}'."
                )
            measure = parse_criterion(match[1]).name if is_built_in(match[1]) else match[1]
            least = float(Decimal(match[2]) / (100 if match[3] else 1))  # So that 7% is 0.07.
            gates.append(Gate(measure, least, bool(match[3])))
    return gates


def require_measured(gates: Iterable[Gate], measured: Sequence[str]) -> None:
    for gate in gates:
        if gate.measure not in measured:
            raise InputError(
                f"--fail-under names {gate.measure}, which is not measured. Add it to --criteria, "
                f"or choose from: {listing(measured, 30)}."
            )
