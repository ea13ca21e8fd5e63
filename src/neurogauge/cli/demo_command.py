"""`demo`."""

from pathlib import Path
from typing import Annotated

from rich.console import Console

from neurogauge.cli.options import Seed, out_option
from neurogauge.cli.output import Outcome
from neurogauge.report.coverage import show_coverage
from neurogauge.report.elements import text
from neurogauge.report.maps import show_ranking

_NEXT = (
    "neurogauge maps --model model.py:build --weights weights.pt --data images/test",
    "neurogauge cover --model model.py:build --weights weights.pt "
    "--train images/train --test images/test",
)


def demo(
    out: Annotated[
        Path | None, out_option("DIR", "Keep the weights, the profile and the coverage.")
    ] = None,
    seed: Seed = 0,
) -> Outcome:
    """Train a small network on bundled Fashion-MNIST images, and test it."""
    from neurogauge.pipeline.demo import run_demo

    result = run_demo(out, seed, progress=True)

    def show(console: Console) -> None:
        show_coverage(console, result.coverage)
        show_ranking(console, result.ranking, top=5, with_setup=False)
        console.print()
        if out is not None:
            console.print(text(f"The weights, the profile and the coverage are in {out}."))
        console.print(text("Now test your own model; `build` returns a torch.nn.Module:", "bold"))
        for command in _NEXT:
            console.print(f"  {command}", soft_wrap=True)

    return Outcome(result.to_dict(), show)
