"""Choose a checkpoint on the validation data, and say whether it did harm."""

from collections.abc import Mapping

from neurogauge.coverage.criterion import State
from neurogauge.results.cases import spell
from neurogauge.results.paired import Paired
from neurogauge.results.repair import HARMED, HELD, INCONCLUSIVE, Check
from neurogauge.retraining.examining import HEADLINE, Exam, Marks

ALPHA = 0.05  # The chance that a harmless checkpoint is refused, over all comparisons together.
LEAST_TO_JUDGE = 30


def judge(comparisons: Mapping[str, Paired | None], drop: float) -> tuple[Check, ...]:
    """Test each for a fall of more than `drop`, with Holm's correction."""
    raw = {name: paired.p_value(drop) for name, paired in comparisons.items() if paired}
    corrected, highest = {}, 0.0
    for rank, name in enumerate(sorted(raw, key=raw.__getitem__)):
        corrected[name] = highest = min(1, max(highest, raw[name] * (len(raw) - rank)))

    def status(name: str, paired: Paired | None) -> str:
        if corrected.get(name, 1) < ALPHA:
            return HARMED
        return HELD if paired and paired.samples >= LEAST_TO_JUDGE else INCONCLUSIVE

    return tuple(Check(n, status(n, p), corrected.get(n), p) for n, p in comparisons.items())


def choose(
    exam: Exam, original: State, candidates: Mapping[int, State], drop: float
) -> tuple[int, tuple[Check, ...]]:
    """The most accurate checkpoint that does no harm, or else the most accurate."""
    before = exam.sit("Validating the original", original)

    def accuracy(step: int) -> tuple[float, int]:
        marks = exam.sit(f"Scoring step {step}", candidates[step], HEADLINE)
        return sum(float(right.mean()) for right in marks.values()), step

    judged = []
    for step in sorted(candidates, key=accuracy, reverse=True):
        after = exam.sit(f"Guarding step {step}", candidates[step])
        judged.append((step, checks := judge(compared(exam, before, after), drop)))
        if all(check.status != HARMED for check in checks):
            return judged[-1]
    return judged[0]


def compared(exam: Exam, before: Marks, after: Marks) -> dict[str, Paired | None]:
    found: dict[str, Paired | None] = {n: Paired.of(before[n], after[n]) for n in before}
    for number in range(exam.run.runner.classes or 0):
        members = exam.labels == number
        paired = Paired.of(before["clean"][members], after["clean"][members])
        name = f"class {spell(number, exam.run.class_names)}"
        found[f"{name} ({number})" if name in found else name] = paired if paired.samples else None
    return found
