"""The audit's steps in order, with what each needs and costs."""

from collections.abc import Callable
from dataclasses import dataclass

from neurogauge.auditing.context import AuditContext, Costs, Findings
from neurogauge.auditing.steps import coverage as growth
from neurogauge.auditing.steps import fuzz as failures
from neurogauge.auditing.steps import maps as fragility
from neurogauge.auditing.steps import repair as mending
from neurogauge.auditing.steps import select as picks
from neurogauge.auditing.steps.accuracy import measure_accuracy
from neurogauge.auditing.steps.tolerance import LEVELS, families, measure_tolerance
from neurogauge.maps.distance import map_layers
from neurogauge.perturb.pixels import require_pixels
from neurogauge.retraining.repairing import STEPS, training_batch_size
from neurogauge.runtime.errors import InputError


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[AuditContext, int], Findings]
    data: tuple[str, ...]  # The data sets that it reads.
    share: float  # Of the time, beside the other steps'.
    least: int  # Its size, however little time there is.
    most: int  # And however much.
    cost: Callable[[Costs], float]  # Seconds for each unit of its size, roughly.
    obstacle: str = ""  # Why it cannot run on this subject.
    after: str = ""  # The step that it builds on.
    files: tuple[str, ...] = ()  # What it leaves for the user, who may have worked on them.


def plan_steps(context: AuditContext, with_repair: bool) -> list[Step]:
    test, runner = context.size("test"), context.runs["test"].runner
    unjudged = ""
    if not runner.has_answers:
        unjudged = runner.refusal or "The outputs are neither classes nor a regression."
    fixed = unjudged or _without_pixels(context)
    trials = LEVELS * len(families(context))
    steps = [
        Step("accuracy", measure_accuracy, ("test",), 10, 64, test, _once, unjudged),
        Step("profile", growth.make_profile, ("train",), 14, 64, context.size("train"), _once),
        Step(
            "coverage",
            growth.measure_coverage,
            ("train", "test"),
            *(10, 64, test, _once),
            after="profile",
        ),
        Step(
            "maps",
            fragility.find_maps,
            ("test",),
            *(14, 32, min(test, 10_000)),
            lambda c: c.read + 4 * c.forward + c.mutate,
            fixed or _without_maps(context),
        ),
        Step(
            "tolerance",
            measure_tolerance,
            ("test",),
            *(22, 12, min(test, 2000)),
            lambda c: c.read + trials * (c.forward + c.mutate),
            fixed,
        ),
        Step(
            "fuzz",
            failures.find_failures,
            ("test",),
            *(26, 8, min(test, context.fuzz_inputs)),
            lambda c: c.read + 100 * (c.forward + 4 * c.mutate),
            fixed,
            files=(failures.CORPUS,),
        ),
    ]
    if "pool" in context.runs:
        steps.append(
            Step(
                "select",
                picks.choose_inputs,
                ("train", "val", "pool"),
                *(20, 64, max(context.size("pool"), min(context.size("train"), 20_000))),
                lambda c: 5 * _once(c) + 1e-3,  # The last is for fitting auto's classifiers.
                fixed if runner.regression else unjudged,
                files=(picks.PICKS,),
            )
        )
    if with_repair:
        size = training_batch_size(context.runs["train"])
        steps.append(
            Step(
                "repair",
                mending.run_repair,
                ("train", "val", "test"),
                *(150, 10, STEPS),
                # A step of the repair and of the control, and their part of the judging.
                lambda c: (16 * size + 500) * c.forward + (4 * size + 600) * c.mutate,
                fixed,
                files=(mending.CASES, mending.WEIGHTS, "repaired.rejected.safetensors"),
            )
        )
    return steps


def _once(costs: Costs) -> float:
    return costs.read + 1.15 * costs.forward


def _without_pixels(context: AuditContext) -> str:
    run = context.runs["test"]
    if not run.runner.images:
        return "Mutations need images, and this data has none."
    try:
        require_pixels(run.runner.pair, run.name)
    except InputError as error:
        return str(error)
    return ""


def _without_maps(context: AuditContext) -> str:
    try:
        map_layers(context.runs["test"].runner)
    except InputError:
        return "The observed layers hold no feature map. Name some that do with --layers."
    return ""
