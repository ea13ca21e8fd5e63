"""Accuracy against the strength of each mutation."""

from collections import Counter
from dataclasses import replace
from typing import Any

from neurogauge.auditing.context import AuditContext, Findings
from neurogauge.perturb.families import GROUPS
from neurogauge.perturb.mutation import Mutation
from neurogauge.perturb.pixels import require_pixels
from neurogauge.results.shares import Share

LEVELS = 4  # Amounts that each family is tried at.
BEARABLE = 0.05  # The loss of accuracy up to which an amount counts as tolerated.


def families(context: AuditContext) -> tuple[Mutation, ...]:
    return GROUPS["all"] if context.mutations is None else context.mutator.families


def _amounts(family: Mutation, severity: float) -> list[float]:
    """Even steps to the far end of the range, or to both ends if no change lies between them."""
    low, high = (end - family.identity for end in (family.low, family.high))
    ends = [low, high] if low < 0 < high else [max(low, high, key=abs)]
    steps, (least, most) = LEVELS // len(ends), family.limits
    reaches = (severity * end * (step + 1) / steps for end in ends for step in range(steps))
    found = {round(min(max(family.identity + reach, least), most), 6) for reach in reaches}
    return sorted(found - {family.identity}, key=lambda amount: abs(amount - family.identity))


def measure_tolerance(context: AuditContext, size: int) -> Findings:
    run, mutator = context.fresh("test", size), replace(context.mutator, severity=1)
    trials = {family: _amounts(family, context.mutator.severity) for family in families(context)}
    task, right = run.runner.task, Counter[tuple[str, float]]()
    for batch in run.batches("Tolerance"):
        require_pixels(batch.x, run.name)
        run.record(batch, clean := run.runner.forward(batch.x))
        labels = task.predictions(clean) if batch.labels is None else batch.labels
        for family, amounts in trials.items():
            right[family.name, family.identity] += int(task.right(clean, labels).sum())
            for amount in amounts:
                x = mutator.only(replace(family, low=amount, high=amount))(batch.x, batch.index)
                run.require_finite(outputs := run.runner.forward(x), batch)
                right[family.name, amount] += int(task.right(outputs, labels).sum())
    tally = run.tally()

    def curve(family: Mutation) -> dict[str, Any]:
        points: list[dict[str, Any]] = [
            {"amount": n, **Share(right[family.name, n], tally.inputs).as_fields("accuracy")}
            for n in (family.identity, *trials[family])
        ]
        borne = [family.identity]
        for upwards in (False, True):
            for point in (p for p in points[1:] if (p["amount"] > family.identity) == upwards):
                if point["accuracy"] < points[0]["accuracy"] - BEARABLE - 1e-9:
                    break
                borne.append(point["amount"])
        return {
            "name": family.name,
            "unit": family.unit,
            "clean": points[0],
            "points": sorted(points, key=lambda point: point["amount"]),
            "worst": min(reversed(points), key=lambda point: point["accuracy"]),
            "tolerated": [min(borne), max(borne)],
        }

    curves = sorted(map(curve, trials), key=lambda found: found["worst"]["accuracy"])
    return {**tally.to_dict(), "bearable": BEARABLE, "curves": curves}, {}
