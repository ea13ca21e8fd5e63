"""The inputs of the pool to label first."""

import numpy as np

from neurogauge.auditing.context import AuditContext, Findings, inputs_at, own_part
from neurogauge.auditing.pictures import (
    picture,
)
from neurogauge.selection.selecting import select

PICKS = "picks.csv"
_PICKS_SHOWN = 24


def choose_inputs(context: AuditContext, size: int) -> Findings:
    runs, mutator, count = context.runs, context.mutator, min(size, context.size("pool"))
    chosen = select(
        context.model,
        runs["pool"].source,
        budget=max(min(_PICKS_SHOWN, count), count // 20),
        train=runs["train"].source,
        val=runs["val"].source if "val" in runs else None,
        mutations=context.mutations,
        severity=mutator.severity,
        fill=mutator.fill,
        limit=size,
        **context.options,
    )
    chosen.save(context.folder / PICKS)
    run, rows = runs["pool"], chosen.table()[:_PICKS_SHOWN]
    images = inputs_at(run, [row[1] for row in rows]) if run.runner.images else {}
    picks = []
    for _, index, _, predicted, _, name in rows:
        item = None if images else next(run.source.read(np.array([index]), 1)).items[0]
        picks.append(
            {
                "index": index,
                "answer": name or str(predicted),
                "input": picture(images[index]) if images else None,
                "text": item[:300] if isinstance(item, str) else None,
            }
        )
    return own_part(chosen.to_dict()), {"picks": picks}
