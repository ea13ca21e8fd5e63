"""`maps`."""

from functools import partial
from typing import Annotated

import neurogauge as ng
from neurogauge.cli.options import DataOption, ModelOptions, MutationOptions, ReadingOptions, option
from neurogauge.cli.output import Outcome
from neurogauge.report.maps import show_ranking
from neurogauge.runtime.errors import require_at_least


def maps(
    model: ModelOptions,
    reading: ReadingOptions,
    changes: MutationOptions,
    data: DataOption,
    top: Annotated[int, option("N", "How many maps to show. The JSON holds them all.")] = 10,
) -> Outcome:
    """Rank the feature maps by how far small changes to the input move them."""
    require_at_least(1, top, "--top")
    ranking = ng.rank_maps(
        model.build(reading.seed),
        data,
        mutations=changes.mutations,
        severity=changes.severity,
        fill=changes.fill,
        **reading.arguments,
    )
    return Outcome(ranking.to_dict(), partial(show_ranking, ranking=ranking, top=top))
