"""`maps`."""

from functools import partial
from typing import Annotated

import neurogauge as ng
from neurogauge.cli.options import (
    DataOption,
    ModelOptions,
    MutationOptions,
    ReadingOptions,
    option,
    switch,
)
from neurogauge.cli.output import Outcome
from neurogauge.report.terminal.maps import show_ranking


def maps(
    model: ModelOptions,
    reading: ReadingOptions,
    changes: MutationOptions,
    data: DataOption,
    top: Annotated[int, option("N", "How many maps to show, search for and heal.")] = 10,
    heal: Annotated[
        bool, switch("--heal", "Test on held-out inputs if restoring the top maps undoes failures.")
    ] = False,
    attack: Annotated[
        bool, switch("--attack", "Rank by FAS: what attacks on each map break.", "Attack")
    ] = False,
    exhaustive: Annotated[
        bool, switch("--exhaustive", "Attack every map in full, with no halving.", "Attack")
    ] = False,
    eps: Annotated[
        str | None, option("E", "The bound: 0.15 for grey images, else 2/255.", "Attack")
    ] = None,
    steps: Annotated[int, option("N", "Steps of each attack.", "Attack")] = 10,
    step_size: Annotated[str | None, option("S", "By default a third of --eps.", "Attack")] = None,
    samples: Annotated[int, option("N", "Correct inputs to attack, at most.", "Attack")] = 256,
) -> Outcome:
    """Rank the feature maps by how far small changes to the input move them."""
    ranking = ng.rank_maps(
        model.build(reading.seed),
        data,
        top=top,
        attack=attack,
        exhaustive=exhaustive,
        heal=heal,
        eps=eps,
        steps=steps,
        step_size=step_size,
        samples=samples,
        mutations="deepfeature" if changes.mutations is None else changes.mutations,
        severity=changes.severity,
        fill=changes.fill,
        **reading.arguments,
    )
    return Outcome(ranking.to_dict(), partial(show_ranking, ranking=ranking, top=top))
