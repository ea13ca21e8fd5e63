"""Run a corpus against any weights."""

import json
from collections.abc import Iterator
from pathlib import Path

from torch import nn

from neurogauge.data.readers.corpora import TABLE, CorpusSource
from neurogauge.data.stream import ReadOptions
from neurogauge.engine.loop import EvaluationLoop
from neurogauge.models.model import Model, as_model
from neurogauge.results.cases import Answer, as_answer
from neurogauge.results.fuzzing import MAX_LOST, Replay, Replayed, ReplayedSeed
from neurogauge.results.manifest import NAME, is_corpus
from neurogauge.results.shares import parse_share
from neurogauge.runtime.errors import InputError, warn
from neurogauge.runtime.files import StrPath, read_text


def replay(
    model: Model | nn.Module,
    corpus: StrPath,
    *,
    baseline: Replay | StrPath | None = None,
    batch_size: int | None = None,
    progress: bool = False,
    max_lost: float | str = MAX_LOST,
) -> Replay:
    """Show which cases of `corpus` the model still gets wrong, in any way.

    `baseline` is an earlier replay, or its JSON. Cases that failed there are not counted as new.
    The cases' unchanged seeds are run too, since a model that fails everything has no new failure.
    `max_lost` is the share of them that may be wrong, as in 0.05 or "5%".
    """
    folder = Path(corpus).expanduser()
    folder = folder.parent if folder.name == TABLE and folder.is_file() else folder
    if not is_corpus(folder):
        fault = f"has no {NAME}" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {fault}, so it is no corpus. Give the -o of a fuzzing run.")
    known = set() if baseline is None else _known_failures(baseline)
    allowed = parse_share(max_lost, "--max-lost")
    source, model = CorpusSource(folder), as_model(model)
    manifest = source.manifest
    if not source.cases:
        warn(f"{folder} holds no cases, so nothing was run.")
        return Replay(None, folder, manifest.classes, (), baseline is not None)
    if (model.mean, model.std) != (manifest.setup.mean, manifest.setup.std):
        warn(f"{folder} was fuzzed under another --mean or --std than this run's.")
    if (
        model.classes
        and manifest.classes
        and model.classes[: len(manifest.classes)] != manifest.classes
    ):
        raise InputError(f"The labels in {folder} are numbered in another order than --classes.")
    if manifest.regression != (model.task.tolerance is not None):
        task_name = "regression --tolerance T" if manifest.regression else "classification"
        raise InputError(f"{folder} was fuzzed for another task. Give --task {task_name}.")
    reading = ReadOptions(batch_size, progress=progress)
    run = EvaluationLoop(model, source, reading)
    run.runner.require_answers("A replay")
    results = tuple(
        Replayed(case, now, failing, failing and case.id not in known)
        for case, (now, failing) in zip(source.cases, _answers(run), strict=True)
    )
    seeds: tuple[ReplayedSeed, ...] = ()
    if manifest.version > 1:
        cases, images = source.seeds()
        seeds = tuple(
            ReplayedSeed(
                c.seed, c.seed_hash, c.label, now, wrong, wrong and c.seed_hash not in known
            )
            for c, (now, wrong) in zip(
                cases, _answers(EvaluationLoop(model, images, reading)), strict=True
            )
        )
    elif all(case.id in known for case in source.cases):
        warn(
            f"No model can fail this replay: every case fails in the baseline, and {folder} is "
            "from a release that kept no seeds. Run its fuzz command again, which adds them."
        )
    has_baseline = baseline is not None
    return Replay(run.runner.setup, folder, manifest.classes, results, has_baseline, seeds, allowed)


def _answers(run: EvaluationLoop) -> Iterator[tuple[Answer, bool]]:
    """The model's answer to each input, and whether that is wrong."""
    task = run.runner.task
    for batch in run.batches("Replaying"):
        outputs = run.runner.forward(batch.x)
        run.require_finite(outputs, batch)
        assert batch.labels is not None
        answers = map(as_answer, task.predictions(outputs).tolist())
        yield from zip(answers, (~task.right(outputs, batch.labels)).tolist(), strict=True)


def _known_failures(baseline: Replay | StrPath) -> set[str]:
    text = None if isinstance(baseline, Replay) else read_text(Path(baseline))
    try:
        stored = baseline.to_dict() if isinstance(baseline, Replay) else json.loads(text or "")
        rows = [*stored["results"], *stored.get("seed_results", [])]
        return {row["id"] for row in rows if row["failing"]}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{baseline} is not the JSON of a replay. Make one with replay --json FILE."
        ) from error
