"""Say whether a repair did harm."""

from collections.abc import Mapping
from dataclasses import replace

from neurogauge.results.cases import spell
from neurogauge.results.paired import Paired
from neurogauge.results.repair import HARMED, HELD, INCONCLUSIVE, Check
from neurogauge.retraining.evaluator import Correctness, Evaluator

ALPHA = 0.05  # The chance that a harmless checkpoint is refused, over all comparisons together.
LEAST_TO_JUDGE = 30
UNSEEN_FALL = 0.05  # The clean inputs must rule out a fall of this much beyond --max-drop.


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


def guard(comparisons: Mapping[str, Paired | None], drop: float) -> tuple[Check, ...]:
    """As `judge`, but on clean inputs it is not enough that no harm is shown: the measured fall
    must be within `drop`, on enough inputs to rule out a much larger one.
    """
    clean, *others = judge(comparisons, drop)
    assert clean.name == "clean"
    assert clean.paired is not None
    if clean.status == HARMED or -clean.paired.change > drop + 1e-12:
        status = HARMED
    else:
        status = HELD if -clean.paired.interval[0] <= drop + UNSEEN_FALL else INCONCLUSIVE
    return replace(clean, status=status), *others


def compared(
    evaluator: Evaluator, before: Correctness, after: Correctness
) -> dict[str, Paired | None]:
    found: dict[str, Paired | None] = {n: evaluator.paired(before[n], after[n]) for n in before}
    for number, paired in enumerate(evaluator.by_class(before, after)):
        name = f"class {spell(number, evaluator.run.class_names)}"
        found[f"{name} ({number})" if name in found else name] = paired
    return found
