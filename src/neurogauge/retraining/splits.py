"""Open a repair's data, and keep what is trained on apart from what judges it."""

import shlex
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurogauge.data.opening import Data, named_data
from neurogauge.data.readers.corpora import CorpusSource
from neurogauge.data.source import Indices
from neurogauge.data.stream import ReadOptions
from neurogauge.engine.loop import EvaluationLoop, open_for
from neurogauge.models.execution.needs import Needs
from neurogauge.models.fingerprint import hash_image
from neurogauge.models.model import Model
from neurogauge.perturb.pixels import require_pixels
from neurogauge.runtime.errors import InputError, warn

NEEDS = Needs("A repair", "images", "answers", "training")
_MOST_HELD_OUT, _ENOUGH = 5000, 200


@dataclass(frozen=True)
class Split:
    run: EvaluationLoop
    picks: Indices  # In a stratified order.
    name: str


@dataclass(frozen=True)
class RepairData:
    train: Split
    val: Split
    test: Split | None
    cases: list[Split]


def open_splits(
    model: Model,
    original: Model,
    train: Data,
    val: Data | None,
    test: Data | None,
    cases: Any,
    reading: ReadOptions,
) -> RepairData:
    """`model` is the working copy, whose weights will change, of `original`."""
    training = _split(EvaluationLoop(model, train, reading, training=True), original)

    def other(data: Data) -> Split:
        run = EvaluationLoop(model, data, reading, training.run.class_names, like=training.run)
        cure = "Give them one size with --resize HxW, or with --resize N and --crop N."
        run.runner.setup.require_same(training.run.runner.setup, run.name, training.name, cure)
        return _split(run, original)

    checking, testing = (None if data is None else other(data) for data in (val, test))
    for one, two, options in (
        (training, testing, "--train and --test"),
        (training, checking, "--train and --val"),
        (checking, testing, "--val and --test"),
    ):
        if one and two and one.run.same_data(two.run):
            raise InputError(
                f"{options} are the same data, which would flatter the repair. "
                "Give each its own, or leave out --val to hold out some training inputs."
            )
    sources = (
        [] if cases is None else [open_for(model, data) for _, data in named_data(cases, "--cases")]
    )
    extra = [other(source) for source in sources if source.size != 0]
    seeds = {split.name: _seed_hashes(split.run) for split in extra}
    depths = {_white(split.run) for split in extra}
    for white in depths if testing else ():
        assert testing is not None
        _refuse_leaks(seeds, white, testing, training)
    if checking is None:
        training, checking = _hold_out(training)
    for white in depths:
        checking = _without(checking, set().union(*seeds.values()), white)
    return RepairData(training, checking, testing, extra)


def _split(run: EvaluationLoop, original: Model) -> Split:
    NEEDS.require(run.runner)
    require_pixels(run.runner.pair, run.name)
    if not run.runner.task.uses_labels:  # The original's outputs are what it is held to.
        run.label_by(EvaluationLoop(original, run.source, run.reading).runner)
    run.require_labels("A repair")
    run.join_team()
    return Split(run, run.stream.shuffled("repair"), run.name)


def hash_images(run: EvaluationLoop, white: int, picks: Indices | None = None) -> dict[int, str]:
    return {
        position: hash_image(image, white)
        for batch in run.batches(f"Checking {run.name}", picks)
        for position, image in zip(batch.index.tolist(), batch.x, strict=True)
    }


def _white(run: EvaluationLoop) -> int:
    """The depth at which the originals of these cases are hashed."""
    return run.source.manifest.white if isinstance(run.source, CorpusSource) else run.runner.white


def _seed_hashes(run: EvaluationLoop) -> set[str]:
    """A case that was not fuzzed is its own original."""
    if isinstance(run.source, CorpusSource):
        return {case.seed_hash for case in run.source.cases}
    return set(hash_images(run, _white(run)).values())


def _refuse_leaks(seeds: dict[str, set[str]], white: int, test: Split, train: Split) -> None:
    tested = set(hash_images(test.run, white, np.arange(len(test.run.stream.strata()))).values())
    for name, hashes in seeds.items():
        if leaked := len(hashes & tested):
            raise InputError(
                f"The cases of {name} come from {leaked:,} inputs of --test, so training on them "
                "would inflate the result. Fuzz training inputs instead, with the same model "
                f"options:\n  neurogauge fuzz --data {shlex.quote(train.name)} --limit 2000 "
                "-o training-cases"
            )


def _hold_out(train: Split) -> tuple[Split, Split]:
    size = len(train.picks)
    if (count := min(_MOST_HELD_OUT, max(size // 10, min(size // 4, _ENOUGH)))) < 1:
        raise InputError(f"{train.name} has too few inputs to hold some out. Give --val.")
    warn(
        f"The guard uses {count:,} inputs held out of {train.name}. The model has seen them in "
        "its own training, so it may misjudge the repair. Give unseen data with --val."
    )
    held = Split(train.run, train.picks[:count], f"a slice of {train.name}")
    return Split(train.run, train.picks[count:], train.name), held


def _without(val: Split, seeds: set[str], white: int) -> Split:
    """The originals of cases are as good as trained on, so they cannot judge."""
    used = [
        n for n, found in hash_images(val.run, white, np.sort(val.picks)).items() if found in seeds
    ]
    if len(used) == len(val.picks):
        raise InputError(f"Every input of {val.name} is a case's original. Give another --val.")
    return Split(val.run, val.picks[~np.isin(val.picks, used)], val.name)
