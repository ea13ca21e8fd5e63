"""Accuracy against the strength of each mutation."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NotRequired, TypedDict, cast

from neurogauge.auditing.context import AuditContext
from neurogauge.auditing.steps.base import Counts, Details, Step
from neurogauge.auditing.suggestions import Suggestions
from neurogauge.perturb.families import GROUPS
from neurogauge.perturb.mutation import Mutation
from neurogauge.perturb.pixels import require_pixels
from neurogauge.report.words import share, strength, tolerance_in_words
from neurogauge.results.shares import Share
from neurogauge.results.summary import (
    CAUTION,
    FAULT,
    Finding,
    Measure,
    Section,
)

LEVELS = 4  # Amounts that each family is tried at.
BEARABLE = 0.05  # The loss of accuracy up to which an amount counts as tolerated.
_AMOUNTS = {"jpeg": "quality ", "gaussian-noise": "a deviation of ", "blur": "a strength of "}
_AMOUNTS |= dict.fromkeys(("scale", "contrast", "brightness"), "a factor of ")


class CurvePoint(TypedDict):
    amount: float
    accuracy: float
    accuracy_samples: int
    accuracy_interval: list[float]


class Curve(TypedDict):
    name: str
    unit: str
    clean: CurvePoint
    points: list[CurvePoint]
    worst: CurvePoint
    tolerated: list[float]  # The lowest and the highest amount.


class ToleranceResult(Counts):
    bearable: float
    curves: list[Curve]  # The worst first.
    new_faults_only: NotRequired[bool]  # Whether the faults of the clean inputs are excused.


class ToleranceStep(Step[ToleranceResult]):
    name = "tolerance"
    data = ("test",)
    share = 22
    least = 12
    moves_with_seed = True
    priority = 50
    section = Section("tolerance", "Tolerance", place=20)

    def obstacle(self, context: AuditContext) -> str:
        return context.why_no_mutations

    def most(self, context: AuditContext) -> int:
        return min(context.size("test"), 2000)

    def cost(self, context: AuditContext) -> float:
        costs, trials = context.costs, LEVELS * len(_families(context))
        return costs.read + trials * (costs.forward + costs.mutate)

    def depends_on(self, context: AuditContext) -> list[object]:
        return context.mutation_conditions

    def run(self, context: AuditContext, size: int) -> tuple[ToleranceResult, Details]:
        run, mutator = context.fresh("test", size), replace(context.mutator, severity=1)
        trials = {
            family: _amounts(family, context.mutator.severity) for family in _families(context)
        }
        task, right = run.runner.task, defaultdict[tuple[str, float], float](float)
        for batch in run.batches("Tolerance"):
            require_pixels(batch.x, run.name)
            run.record(batch, clean := run.runner.forward(batch.x, side=batch.side))
            labels = task.predictions(clean) if batch.labels is None else batch.labels
            judge = (
                task.credit
                if run.runner.spatial
                else partial(task.right, excused=task.excused(clean, labels))
            )
            for family, amounts in trials.items():
                right[family.name, family.identity] += float(judge(clean, labels).sum())
                for amount in amounts:
                    one = mutator.only(replace(family, low=amount, high=amount))
                    changed = one.of_batch(task, replace(batch, labels=labels))
                    assert changed.labels is not None
                    outputs = run.runner.forward(changed.x, side=batch.side)
                    run.require_finite(outputs, batch)
                    right[family.name, amount] += float(judge(outputs, changed.labels).sum())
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
        result = {**tally.to_dict(), "bearable": BEARABLE, "curves": curves}
        result["new_faults_only"] = task.separate_ways and not run.runner.spatial
        return cast(ToleranceResult, result), {}

    def measures(self, result: ToleranceResult) -> dict[str, Measure]:
        return {
            f"under:{curve['name']}": Measure(
                curve["worst"]["accuracy"], is_share=True, samples=result["inputs"]
            )
            for curve in result["curves"]
        }

    def findings(self, result: ToleranceResult, suggest: Suggestions) -> Iterator[Finding]:
        curve = result["curves"][0]
        clean, worst = curve["clean"]["accuracy"], curve["worst"]
        # The worst of many curves is low by chance too, so its whole interval must be.
        if result["inputs"] >= 30 and clean - worst["accuracy_interval"][1] > result["bearable"]:
            mutations = shlex.quote(f"deepfeature,gaussian-noise,{curve['name']}")
            usual = "gaussian-noise shift rotate scale shear contrast brightness blur"
            trained = curve["name"] in usual.split() or suggest.has_own_mutations
            own = "" if trained else f"--mutations {mutations}"
            measure = tolerance_in_words(result)
            yield Finding(
                FAULT if clean - worst["accuracy"] > 0.2 else CAUTION,
                self.section.anchor,
                f"Of all mutations, {curve['name']} hurts most",
                f"At {_AMOUNTS.get(curve['name'], '')}{strength(worst['amount'], curve['unit'])}, "
                f"{measure} falls from "
                f"{share(clean)} to {share(worst['accuracy'])}, on {result['inputs']:,} inputs. "
                "If your inputs can vary so, train for it.",
                suggest.command("repair", own, train="train", test="test"),
            )


def _families(context: AuditContext) -> tuple[Mutation, ...]:
    return GROUPS["all"] if context.mutations is None else context.mutator.families


def _amounts(family: Mutation, severity: float) -> list[float]:
    """Even steps to the far end of the range, or to both ends if no change lies between them."""
    low, high = (end - family.identity for end in (family.low, family.high))
    ends = [low, high] if low < 0 < high else [max(low, high, key=abs)]
    steps, (least, most) = LEVELS // len(ends), family.limits
    reaches = (severity * end * (step + 1) / steps for end in ends for step in range(steps))
    found = {round(min(max(family.identity + reach, least), most), 6) for reach in reaches}
    return sorted(found - {family.identity}, key=lambda amount: abs(amount - family.identity))
