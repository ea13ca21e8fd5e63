"""Which of an earlier audit's steps still hold."""

from dataclasses import replace
from importlib.metadata import version
from itertools import count
from pathlib import Path
from secrets import token_hex

from neurogauge.auditing.context import AuditContext
from neurogauge.auditing.steps.coverage import PROFILE
from neurogauge.auditing.steps.registry import Step
from neurogauge.auditing.steps.repair import CASES, WEIGHTS
from neurogauge.models.fingerprint import describe_code
from neurogauge.results.audit import DONE, SKIPPED, UNFINISHED, Audit, StepRecord
from neurogauge.results.checkpoint import digest
from neurogauge.retraining.saving import check_out
from neurogauge.runtime.errors import InputError


def content_hashes(
    context: AuditContext, seconds: float
) -> tuple[dict[str, str], dict[str, str | None]]:
    """Of each data set: as the model gets it, and as it is stored. If reading one takes over
    `seconds`, the first is a hash that matches nothing, and the second is None.
    """
    prepared, stored = {}, {}
    for name, run in context.runs.items():
        stored[name] = found = run.content(stored=True, seconds=seconds)
        if found and run.runner.preparation.transform is not None:
            found = run.content(seconds=seconds)
        prepared[name] = digest(found or token_hex(8), run.identity(), run.runner.normalisation)
    return prepared, stored


def step_key(step: Step, context: AuditContext, hashes: dict[str, str], budget: object) -> str:
    mutator, options = context.mutator, list[object]()
    if step.name in ("profile", "coverage"):
        counted = (c for c in context.criteria if c.learns or step.name == "coverage")
        options = [(c.name, describe_code(type(c))) for c in counted]
    elif step.name != "accuracy":
        families = [(str(f), describe_code(f.apply)) for f in mutator.families]
        options = [families, mutator.severity, mutator.fill, context.mutations is None]
    data = [hashes.get(name) for name in step.data]
    return digest(version("neurogauge"), context.conditions, data, options, step.most, budget)


def carried_over(
    earlier: Audit, steps: list[Step], keys: dict[str, str], gated: set[str]
) -> dict[str, StepRecord]:
    """A step that a gate rests on always runs anew, since no hash sees all that a model may do."""
    records: dict[str, StepRecord] = {}
    for step in steps:
        old, key = earlier.steps.get(step.name), keys[step.name]
        same = old is not None and old.key == key and step.name not in gated
        made = [PROFILE] if step.name == "profile" else [f for f in step.files if f != CASES]
        whole = not made or any((earlier.folder / name).exists() for name in made)
        if step.obstacle:
            records[step.name] = StepRecord(SKIPPED, cause=step.obstacle)
        elif (
            old
            and same
            and old.status == DONE
            and whole
            and (not step.after or records[step.after].reused)
        ):
            records[step.name] = replace(old, reused=True)
        else:  # One that was interrupted keeps its size, so that its files can be resumed.
            records[step.name] = StepRecord(UNFINISHED, key, old.size if old and same else 0)
            if old is None or old.key != key:
                _shelve(earlier.folder, step.files)
    return records


def require_apart(context: AuditContext, steps: list[Step]) -> None:
    """What a step replaces must not be what is audited."""
    for name in (name for step in steps for name in step.files):
        path = (context.folder / name).resolve()
        for run in context.runs.values():
            if Path(run.source.name).resolve().is_relative_to(path):
                raise InputError(f"{run.name} is among this audit's own results. Give another -o.")
        if name == WEIGHTS:
            check_out(path, context.runs["test"].runner.setup.weights)


def _shelve(folder: Path, names: tuple[str, ...]) -> None:
    """Another model's corpus or picks may hold the user's work, so they are kept."""
    for name in names:
        if (folder / name).exists():
            shelf = next(
                s for n in count(1) if not ((s := folder / "earlier" / str(n)) / name).exists()
            )
            shelf.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(shelf / name)
