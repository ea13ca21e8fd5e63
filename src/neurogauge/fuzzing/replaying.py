"""Run a corpus against any weights."""

import json
from pathlib import Path

from torch import nn

from neurogauge.data.corpora import TABLE, CorpusSource
from neurogauge.data.stream import Reading
from neurogauge.models.model import Model, as_model
from neurogauge.models.run import Run
from neurogauge.results.cases import as_answer
from neurogauge.results.fuzzing import Replay, Replayed
from neurogauge.results.ledger import NAME, is_corpus
from neurogauge.runtime.errors import InputError, warn
from neurogauge.runtime.files import StrPath, read_text


def replay(
    model: Model | nn.Module,
    corpus: StrPath,
    *,
    baseline: Replay | StrPath | None = None,
    batch_size: int | None = None,
    progress: bool = False,
) -> Replay:
    """Show which cases of `corpus` the model still gets wrong, in any way.

    `baseline` is an earlier replay, or its JSON. Cases that failed there are not counted as new.
    """
    folder = Path(corpus).expanduser()
    folder = folder.parent if folder.name == TABLE and folder.is_file() else folder
    if not is_corpus(folder):
        fault = f"has no {NAME}" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {fault}, so it is no corpus. Give the -o of a fuzzing run.")
    known = set() if baseline is None else _known_failures(baseline)
    source, model = CorpusSource(folder), as_model(model)
    ledger = source.ledger
    if not source.cases:
        warn(f"{folder} holds no cases, so nothing was run.")
        return Replay(None, folder, ledger.classes, (), baseline is not None)
    if (model.mean, model.std) != (ledger.setup.mean, ledger.setup.std):
        warn(f"{folder} was fuzzed under another --mean or --std than this run's.")
    if model.classes and ledger.classes and model.classes[: len(ledger.classes)] != ledger.classes:
        raise InputError(f"The labels in {folder} are numbered in another order than --classes.")
    if ledger.regression != (model.task.tolerance is not None):
        task_name = "regression --tolerance T" if ledger.regression else "classification"
        raise InputError(f"{folder} was fuzzed for another task. Give --task {task_name}.")
    run = Run(model, source, Reading(batch_size, progress=progress))
    run.runner.require_answers("A replay")
    task, results = run.runner.task, []
    for batch in run.batches("Replaying"):
        outputs = run.runner.forward(batch.x)
        run.require_finite(outputs, batch)
        assert batch.labels is not None
        columns = batch.index, task.predictions(outputs), ~task.right(outputs, batch.labels)
        for position, now, failing in zip(*(column.tolist() for column in columns), strict=True):
            case = source.cases[position]
            results.append(
                Replayed(case, as_answer(now), failing, failing and case.id not in known)
            )
    return Replay(run.runner.setup, folder, ledger.classes, tuple(results), baseline is not None)


def _known_failures(baseline: Replay | StrPath) -> set[str]:
    text = None if isinstance(baseline, Replay) else read_text(Path(baseline))
    try:
        stored = baseline.to_dict() if isinstance(baseline, Replay) else json.loads(text or "")
        return {row["id"] for row in stored["results"] if row["failing"]}
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{baseline} is not the JSON of a replay. Make one with replay --json FILE."
        ) from error
