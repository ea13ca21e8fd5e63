"""`fuzz` and `replay`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import neurogauge as ng
from neurogauge.cli.options import (
    FILL_HELP,
    BatchSize,
    DataOption,
    ModelOptions,
    Mutations,
    ReadingOptions,
    option,
    out_option,
    switch,
)
from neurogauge.cli.output import Outcome
from neurogauge.report.terminal.fuzzing import show_fuzzing, show_replay
from neurogauge.runtime.errors import warn


def fuzz(
    model: ModelOptions,
    reading: ReadingOptions,
    data: DataOption,
    out: Annotated[
        Path | None, out_option("DIR", "Save the failures, or go on with these.")
    ] = None,
    space: Annotated[str, option("NAME", "natural, or linf for a ball of pixels.")] = "natural",
    strategy: Annotated[
        str, option("NAME", "auto, deepfeature, coverage, random, pgd or file.py:name.")
    ] = "auto",
    passes: Annotated[
        int | None, option("N", "For each original on average: 64, or 200 in linf.")
    ] = None,
    time: Annotated[str | None, option("T", "Stop searching after 90s, 5m or 1h.")] = None,
    no_shrink: Annotated[bool, switch("--no-shrink", "Keep failures as they were found.")] = False,
    eps: Annotated[str | None, option("E", "The radius of linf: 8/255.")] = None,
    criteria: Annotated[
        str, option("A,B", "What guides coverage: kmnc with --profile, or else nc.")
    ] = "",
    profile: Annotated[Path | None, option("FILE", "A saved profile, for --criteria.")] = None,
    mutations: Mutations = None,
    severity: Annotated[
        float | None, option("S", "How far each mutation may go: 0.2 of its range.", "Mutations")
    ] = None,
    fill: Annotated[
        str | None, option("HOW", f"{FILL_HELP} By default border.", "Mutations")
    ] = None,
) -> Outcome:
    """Search for small changes that turn right predictions wrong."""
    found = ng.fuzz(
        model.build(reading.seed),
        data,
        out=out,
        space=space,
        strategy=strategy,
        passes=passes,
        time=time,
        shrink=not no_shrink,
        mutations="deepfeature" if mutations is None else mutations,
        severity=severity,
        fill=fill,
        eps=eps,
        criteria=criteria,
        profile=profile,
        **reading.arguments,
    )
    if out is None and found.failures:
        warn("The failures are not kept. Save them with -o corpus.")
    return Outcome(found.to_dict(), partial(show_fuzzing, found=found), out)


def replay(
    model: ModelOptions,
    corpus: Annotated[Path, typer.Argument(metavar="DIR", help="The -o of a fuzzing run.")],
    baseline: Annotated[
        Path | None, option("FILE", "An earlier replay's JSON. Only new failures count.")
    ] = None,
    max_lost: Annotated[
        str, option("SHARE", "Of the corpus's unchanged originals, how many may be wrong.")
    ] = "10%",
    batch_size: BatchSize = None,
) -> Outcome:
    """Run saved failures and their originals against a model, and exit 1 if it fails them."""
    result = ng.replay(
        model.build(),
        corpus,
        baseline=baseline,
        max_lost=max_lost,
        batch_size=batch_size,
        progress=True,
    )
    return Outcome(result.to_dict(), partial(show_replay, replay=result), failed=not result.passed)
