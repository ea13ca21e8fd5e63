"""`repair`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import neurogauge as ng
from neurogauge.cli.options import (
    DATA_FORMS,
    ModelOptions,
    MutationOptions,
    ReadingOptions,
    option,
    out_option,
    switch,
)
from neurogauge.cli.output import Outcome
from neurogauge.report.terminal.repair import show_repair
from neurogauge.runtime.errors import InputError


def repair(
    model: ModelOptions,
    reading: ReadingOptions,
    changes: MutationOptions,
    train: Annotated[str, option("DATA", f"The training data: {DATA_FORMS}")],
    out: Annotated[Path, out_option("FILE", "The repaired weights.")] = Path(
        "repaired.safetensors"
    ),
    val: Annotated[str | None, option("DATA", "Unseen data, for the guard.")] = None,
    test: Annotated[str | None, option("DATA", "Other unseen data, for the evidence.")] = None,
    cases: Annotated[
        list[str] | None, option("DATA", "A corpus or labelled picks to train on too. Repeatable.")
    ] = None,
    method: Annotated[str, option("NAME", "auto, deepfeature, random or file.py:name.")] = "auto",
    steps: Annotated[int, option("N", "Steps of training.")] = 1500,
    learning_rate: Annotated[
        float | None, option("R", "At its peak, as a share of the weights' size.")
    ] = None,
    max_drop: Annotated[float, option("POINTS", "The most that anything may fall.")] = 1.0,
    no_control: Annotated[bool, switch("--no-control", "Skip plain further training.")] = False,
    samples: Annotated[int, option("N", "Inputs to judge each family on, at most.")] = 10_000,
    unlearn: Annotated[
        Path | None, option("DIR", "A diagnosis or an audit, whose shortcuts to train away.")
    ] = None,
    leave_out: Annotated[
        str, option("A,B", "That diagnosis's leaks or suspects, not to be trained on.")
    ] = "",
) -> Outcome:
    """Train the model to bear mutations, and exit 1 if that harms anything else."""
    if model.weights is not None and model.weights.resolve() == out.resolve():
        raise InputError(f"{out} holds the weights that are to be repaired. Give another -o.")
    result = ng.repair(
        model.build(reading.seed),
        train,
        val=val,
        test=test,
        cases=cases or None,
        out=out,
        method=method,
        steps=steps,
        learning_rate=learning_rate,
        max_drop=max_drop,
        control=not no_control,
        samples=samples,
        unlearn=unlearn,
        leave_out=leave_out,
        **vars(changes),
        **reading.arguments,
    )
    show = partial(show_repair, repair=result)
    return Outcome(result.to_dict(), show, result.file, failed=not result.accepted)
