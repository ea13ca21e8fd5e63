"""A repair, on cases that are fuzzed from training inputs."""

import sys

from neurogauge.auditing.context import Findings, Subject, own_part
from neurogauge.auditing.steps.fuzz import fuzz_into
from neurogauge.retraining.repairing import repair

CASES, WEIGHTS = "training-cases", "repaired.safetensors"


def mend(subject: Subject, steps: int) -> Findings:
    runs, mutator = subject.runs, subject.mutator
    judged = max(200, min(8 * steps, 2**27 // runs["test"].runner.pair[0].numel()))
    seeds = min(max(8, steps // 3), max(1, subject.size("train") // 20))
    cases = fuzz_into(subject, "train", seeds, CASES)
    val, test = (
        runs[name].in_memory(subject.sample(name, judged)) if name in runs else None
        for name in ("val", "test")
    )
    limit = subject.size("train") if val else min(subject.size("train"), 10 * judged)
    done = repair(
        subject.model,
        runs["train"].source,
        val=val,
        test=test,
        cases=cases,
        out=subject.folder / WEIGHTS,
        steps=steps,
        samples=max(40, judged // 2),
        mutations=subject.mutations,
        severity=mutator.severity,
        fill=mutator.fill,
        limit=min(max(limit, judged), subject.reading.limit or sys.maxsize),
        **subject.options,
    )
    return own_part(done.to_dict()), {}
