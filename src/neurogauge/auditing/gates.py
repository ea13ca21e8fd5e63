"""`--fail-under`: thresholds on a coverage or an audit."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from neurogauge.coverage.registry import is_built_in, parse_criterion
from neurogauge.results.coverage import Coverage
from neurogauge.results.gates import Verdict
from neurogauge.results.summary import READABLE, RECOGNISED, Measure
from neurogauge.runtime.errors import InputError, listing, unknown, warn

Gates = str | Iterable[str]
LEAST_READABLE = 0.95  # The share of each data set that a gate needs, unless one says otherwise.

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
        tally = coverage.tally
        if self.measure == READABLE:
            return self.verdict(_readable(coverage), True)
        if self.measure in coverage:
            total = coverage.scores[self.measure].total
            return self.verdict(coverage[self.measure], total is not None)
        if self.measure in ("accuracy", "recall") and not tally.labelled:
            raise InputError(f"--fail-under {self.measure} needs a suite with labels.")
        shares = {name: one.value for name, one in tally.statistics.items() if one.is_share}
        shares |= {"accuracy": tally.accuracy} if tally.labelled else {}
        if "worst_recall" in shares:  # As in an audit, it is asked of every class.
            shares["recall"] = shares["worst_recall"]
        require_measured([self], [*coverage, *shares, READABLE])
        return self.verdict(shares[self.measure] or 0, True)

    def judge_among(self, found: Mapping[str, Measure]) -> Verdict:
        """A share of nothing, such as the recall of a class with no inputs, counts as zero."""
        if self.measure == READABLE and READABLE not in found:
            return self.verdict(1, True)
        if self.measure == "recall":  # Of every class, so of the worst.
            worst = min((n for n in found if n.startswith("recall:")), key=lambda n: found[n].value)
            return replace(self, measure=worst).judge_among(found)
        values = [name for name in found if name.startswith(f"{self.measure}=")]
        if self.measure not in found and values:  # A column, so its worst value.
            worst = min(values, key=lambda name: found[name].value)
            return replace(self, measure=worst).judge_among(found)
        if self.measure not in found:
            warn(f"There are no inputs to judge {self.measure} by, so it counts as zero.")
        measure = found.get(self.measure, Measure(0, self.least <= 1, 0, True))
        return self.verdict(measure.value, measure.is_share)


def judge_coverage(gates: Sequence[Gate], coverage: Coverage) -> list[Verdict]:
    if gates and _readable(coverage) < 1 and not _names(gates, READABLE):
        gates = [*gates, Gate(READABLE, LEAST_READABLE, True)]
    return [gate.judge(coverage) for gate in gates]


def judge_audit(gates: Sequence[Gate], found: Mapping[str, Measure]) -> list[Verdict]:
    return [*(gate.judge_among(found) for gate in gates), *implied_verdicts(gates, found)]


def implied_verdicts(gates: Sequence[Gate], found: Mapping[str, Measure]) -> list[Verdict]:
    """What any gate takes for granted. Without these, a broken model can have good figures."""
    implied = [Gate("answers", 2, False)]
    if READABLE in found and not _names(gates, READABLE):
        implied.append(Gate(READABLE, LEAST_READABLE, True))
    verdicts = [gate.judge_among(found) for gate in implied]
    if _names(gates, "survival") and RECOGNISED in found and found[RECOGNISED].value < 1:
        # Survival is of right predictions, so a class that has none cannot lower it.
        verdicts.append(Gate(RECOGNISED, 1, True).judge_among(found))
    return verdicts


def _names(gates: Sequence[Gate], measure: str) -> bool:
    return any(gate.measure == measure for gate in gates)


def _readable(coverage: Coverage) -> float:
    tallies = [suite.tally for suite in coverage.suites]
    if coverage.basis:
        tallies.append(coverage.basis.tally)
    return min(tally.inputs / (tally.inputs + tally.skipped) for tally in tallies)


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
            kind = gate.measure.partition(":")[0]
            if kind == "accuracy" and (
                slices := [n for n in measured if n.startswith("accuracy:")]
            ):
                raise unknown("slice", gate.measure, slices)
            raise InputError(
                f"--fail-under names {gate.measure}, which is not measured. Add it to --criteria, "
                f"or choose from: {listing(measured, 30)}."
            )
