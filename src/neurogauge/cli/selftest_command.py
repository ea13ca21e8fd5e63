"""The `selftest` command."""

from functools import partial
from typing import Annotated

import typer

from neurogauge.cli.output import Outcome
from neurogauge.report.terminal.selftest import show_selftest


def selftest(
    device: Annotated[str, typer.Option(help="Such as cuda, cuda:1, mps or cpu.")] = "auto",
    kernels: Annotated[str, typer.Option(help="auto, portable, fused or graphed.")] = "auto",
    task: Annotated[str | None, typer.Option(help="Check only this task.")] = None,
) -> Outcome:
    """Check every command and task on a device against the CPU, and print the speed."""
    from neurogauge.selftest import running, subjects

    result = running.selftest(device, kernels, [task] if task else subjects.TASKS, progress=True)
    return Outcome(result, partial(show_selftest, result=result), failed=not result["passed"])
