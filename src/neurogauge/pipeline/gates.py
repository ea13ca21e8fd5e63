"""`--fail-under`: thresholds on a coverage."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from neurogauge.coverage.table import is_built_in, parse_criterion
from neurogauge.results.coverage import Coverage
from neurogauge.results.gates import Verdict
from neurogauge.runtime.errors import InputError, listing

_GATE = re.compile(r"\s*(.+?)\s*=\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*")


@dataclass(frozen=True)
class Gate:
    measure: str
    least: float
    per_cent: bool

    def judge(self, coverage: Coverage) -> Verdict:
        require_measured([self], list(coverage))
        if self.measure == "accuracy":
            if coverage.accuracy is None:
                raise InputError("--fail-under accuracy needs a suite with labels.")
            value, is_share = coverage.accuracy, True
        else:
            value = coverage[self.measure]
            is_share = coverage.scores[self.measure].total is not None
        if is_share and self.least > 1:
            raise InputError(
                f"{self.measure} is a share, so it never reaches {self.least:g}. "
                "Write --fail-under with a fraction or a per cent sign: 0.6 or 60%."
            )
        if self.per_cent and not is_share:
            raise InputError(f"{self.measure} is not a share. Give --fail-under a plain number.")
        return Verdict(self.measure, self.least, value, is_share)


def parse_gates(texts: Iterable[str]) -> list[Gate]:
    gates = []
    for text in (part for given in texts for part in given.split(",")):
        if (match := _GATE.fullmatch(text)) is None:
            raise InputError(
                f"--fail-under takes a measure and its least value, such as kmnc@1000=60%, "
                f"tknp@1=500 or accuracy=0.95, not '{text}'."
            )
        measure = parse_criterion(match[1]).name if is_built_in(match[1]) else match[1]
        least = float(Decimal(match[2]) / (100 if match[3] else 1))  # So that 7% is exactly 0.07.
        gates.append(Gate(measure, least, bool(match[3])))
    return gates


def require_measured(gates: Iterable[Gate], criteria: Sequence[str]) -> None:
    for gate in gates:
        if gate.measure not in (*criteria, "accuracy"):
            raise InputError(
                f"--fail-under names {gate.measure}, which is not measured. Add it to --criteria, "
                f"or choose from: {listing([*criteria, 'accuracy'], 40)}."
            )
