"""`attack`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import neurogauge as ng
from neurogauge.cli.options import DataOption, ModelOptions, ReadingOptions, option, out_option
from neurogauge.cli.output import Outcome, keep
from neurogauge.report.terminal.attacks import show_attack
from neurogauge.results.formats.attack import check_writable


def attack(
    model: ModelOptions,
    reading: ReadingOptions,
    data: DataOption,
    method: Annotated[
        str, option("NAME", "fgsm, bim, pgd, jsma, cw-linf, cw-l2 or file.py:name.")
    ] = "pgd",
    eps: Annotated[
        str | None, option("E", "The bound, in pixel units. For fgsm, bim and pgd: 8/255.")
    ] = None,
    steps: Annotated[int | None, option("N", "Iterations; for cw, in each round.")] = None,
    step_size: Annotated[str | None, option("S", "Each step; for cw, Adam's rate.")] = None,
    gamma: Annotated[float | None, option("G", "For jsma: the share of values to change.")] = None,
    against: Annotated[
        str | None, option("LABEL", "true or predicted. By default true, given labels.")
    ] = None,
    out: Annotated[Path | None, out_option("FILE.npz", "Save the images, for --test.")] = None,
) -> Outcome:
    """Make an adversarial copy of a data set."""
    if out is not None:
        check_writable(out)
    result = ng.attack(
        model.build(reading.seed),
        data,
        method=method,
        eps=eps,
        steps=steps,
        step_size=step_size,
        gamma=gamma,
        against=against,
        **reading.arguments,
    )
    keep(result.save, out)
    return Outcome(result.to_dict(), partial(show_attack, result=result), out)
