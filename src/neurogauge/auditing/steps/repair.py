"""A repair, on cases that are fuzzed from training inputs."""

import sys

from neurogauge.auditing.context import AuditContext, Findings, own_part
from neurogauge.auditing.steps.fuzz import fuzz_into
from neurogauge.retraining.repairing import repair

CASES, WEIGHTS = "training-cases", "repaired.safetensors"


def run_repair(context: AuditContext, steps: int) -> Findings:
    runs, mutator = context.runs, context.mutator
    judged = max(200, min(8 * steps, 2**27 // runs["test"].runner.pair[0].numel()))
    seeds = min(max(8, steps // 3), max(1, context.size("train") // 20))
    cases = fuzz_into(context, "train", seeds, CASES)
    val, test = (
        runs[name].in_memory(context.sample(name, judged)) if name in runs else None
        for name in ("val", "test")
    )
    limit = context.size("train") if val else min(context.size("train"), 10 * judged)
    done = repair(
        context.model,
        runs["train"].source,
        val=val,
        test=test,
        cases=cases,
        out=context.folder / WEIGHTS,
        steps=steps,
        samples=max(40, judged // 2),
        mutations=context.mutations,
        severity=mutator.severity,
        fill=mutator.fill,
        limit=min(max(limit, judged), context.reading.limit or sys.maxsize),
        **context.options,
    )
    return own_part(done.to_dict()), {}
