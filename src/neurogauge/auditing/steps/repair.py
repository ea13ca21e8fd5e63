"""A repair, on cases that are fuzzed from training inputs."""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from neurogauge.auditing.context import AuditContext, own_part
from neurogauge.auditing.steps.base import Details, Step
from neurogauge.auditing.steps.fuzz import CORPUS, fuzz_into, without_seeds
from neurogauge.auditing.suggestions import Suggestions
from neurogauge.report.words import measure_name, share
from neurogauge.results.audit import Audit
from neurogauge.results.summary import (
    CAUTION,
    FAULT,
    GOOD,
    Finding,
    Section,
)
from neurogauge.retraining.repairing import repair, training_batch_size
from neurogauge.retraining.saving import check_out
from neurogauge.retraining.splits import NEEDS, hash_images
from neurogauge.runtime.errors import listing

CASES, WEIGHTS = "training-cases", "repaired.safetensors"
REJECTED = "repaired.rejected.safetensors"


class RepairResult(TypedDict):
    neurons: int
    steps: int
    batch_size: int
    learning_rate: float
    seed: int
    max_drop: float
    severity: float
    method: str
    step: int
    accepted: bool
    harmed: list[str]
    harmed_on_test: list[str]
    # Accuracy on `clean` inputs, on `mutated` ones, and under each family of mutations.
    before: dict[str, float]
    after: dict[str, float]
    control: dict[str, float]
    changes: dict[str, dict[str, Any]]
    over_control: dict[str, dict[str, Any]]
    guard_data: str
    test_data: str
    file: str
    trained_on: list[str]
    cases: dict[str, Any] | None
    fuzzing: dict[str, dict[str, Any]]
    guard: list[dict[str, Any]]
    notes: list[str]
    # An audit of the first release has none of these.
    blend: NotRequired[float]
    measure: NotRequired[str]
    unlearning: NotRequired[dict[str, Any] | None]
    blends: NotRequired[list[dict[str, Any]]]


class RepairStep(Step[RepairResult]):
    """Its size is in steps of training."""

    name = "repair"
    data = ("train", "val", "test")
    share = 150
    least = 10
    files = (CASES, WEIGHTS, REJECTED)
    priority = 40
    section = Section("repair", "Repair", place=70)

    def is_included(self, context: AuditContext) -> bool:
        return context.wants_repair

    def obstacle(self, context: AuditContext) -> str:
        return context.why_no_mutations or NEEDS.obstacle(context.runs["test"].runner)

    def most(self, context: AuditContext) -> int:
        return context.repair_steps

    def cost(self, context: AuditContext) -> float:
        """A step of the repair and of the control, and their part of the judging."""
        costs, batch = context.costs, training_batch_size(context.runs["train"])
        return (16 * batch + 500) * costs.forward + (4 * batch + 600) * costs.mutate

    def depends_on(self, context: AuditContext) -> list[object]:
        return [*context.mutation_conditions, context.wants_unlearning]

    def check_files(self, context: AuditContext) -> None:
        check_out((context.folder / WEIGHTS).resolve(), context.runs["test"].runner.setup.weights)

    def run(self, context: AuditContext, size: int) -> tuple[RepairResult, Details]:
        runs, mutator = context.runs, context.mutator
        judged = max(200, min(8 * size, 2**27 // runs["test"].runner.pair[0].numel()))
        seeds = min(max(8, size // 3), max(1, context.size("train") // 20))
        has_seeds = without_seeds(context, "train", seeds) is None
        cases = fuzz_into(context, "train", seeds, CASES) if has_seeds else None
        val = runs["val"].in_memory(context.sample("val", judged)) if "val" in runs else None
        tested = context.sample("test", judged)
        if cases:  # An original that has leaked into the tests would be as good as trained on.
            originals, white = {case.seed_hash for case in cases.cases}, runs["test"].runner.white
            hashes = hash_images(runs["test"], white, tested)
            tested = np.array([n for n in hashes if hashes[n] not in originals] or tested)
        test = runs["test"].in_memory(tested)
        limit = context.size("train") if val else min(context.size("train"), 10 * judged)
        so_far = Audit.load(context.folder)
        has_shortcuts = so_far.results.get("diagnosis", {}).get("shortcuts")
        done = repair(
            context.model,
            runs["train"].source,
            val=val,
            test=test,
            cases=cases,
            out=context.folder / WEIGHTS,
            unlearn=so_far if context.wants_unlearning and has_shortcuts else None,
            steps=size,
            samples=max(40, judged // 2),
            mutations=context.mutations,
            severity=mutator.severity,
            fill=mutator.fill,
            limit=min(max(limit, judged), context.reading.limit or sys.maxsize),
            **context.options,
        )
        return cast(RepairResult, own_part(done.to_dict())), {}

    def is_intact(self, result: RepairResult, folder: Path) -> bool:
        return (folder / WEIGHTS).exists() or (folder / REJECTED).exists()

    def size_in_words(self, result: RepairResult, size: int) -> str:
        return f"{size:,} steps"

    def findings(self, result: RepairResult, suggest: Suggestions) -> Iterator[Finding]:
        before, after, control = result["before"], result["after"], result["control"]
        measure = measure_name(result.get("measure", "accuracy"))
        moved = f"from {share(before['mutated'])} to {share(after['mutated'])}"
        if result["accepted"] and not result["harmed_on_test"]:
            gained = result["over_control"]["mutated"]["change_interval"][0] > 0
            gained &= result["changes"]["clean"]["change_interval"][1] >= 0
            weights = PurePath(result["file"]).name
            yield Finding(
                GOOD if gained else CAUTION,
                self.section.anchor,
                f"A repair takes {measure} under mutation {moved}",
                f"Plain further training reaches {share(control['mutated'])}. Clean {measure} goes "
                f"from {share(before['clean'])} to {share(after['clean'])}. "
                f"The guard, on {result['guard'][0]['samples']:,} inputs, could show no harm."
                + "".join(map(_unlearnt, (result.get("unlearning") or {}).get("shortcuts", ()))),
                suggest.with_weights(weights, "replay", suggest.file(CORPUS)),
                urgent=True,
            )
        else:
            harmed = result["harmed"] + result["harmed_on_test"]
            judged = result["guard"][0]["samples"]
            objection = f"harms {listing(harmed, 4)}. A longer, gentler one may pass."
            if not harmed:
                objection = f"{judged:,} inputs are too few to rule out harm. Give a larger --val."
            yield Finding(
                FAULT,
                self.section.anchor,
                "The repair did harm" if result["accepted"] else "The repair was not accepted",
                f"It takes {measure} under mutation {moved}, but {objection}",
                suggest.command("repair", "--learning-rate 0.005", train="train", test="test"),
                urgent=True,
            )


def _unlearnt(row: dict[str, Any]) -> str:
    if row["before"] is None or row["after"] is None:
        return ""
    before, after = share(row["before"]), share(row["after"])
    return f" Grafts that turn images into {row['name']} go from {before} to {after}."
