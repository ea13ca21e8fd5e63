"""The most fragile feature maps, each pictured on the input that moves it most."""

from typing import Any

import torch
from torch import Tensor

from neurogauge.auditing.context import AuditContext, Findings, inputs_at, own_part
from neurogauge.auditing.pictures import (
    CHANGE,
    LEVEL,
    from_windows,
    heat,
    on_grid,
    picture,
)
from neurogauge.maps.ranking import rank_maps
from neurogauge.results.cases import as_answer, spell
from neurogauge.results.maps import FeatureMap

_TOP_MAPS = 5


def find_maps(context: AuditContext, size: int) -> Findings:
    mutator, run = context.mutator, context.runs["test"]
    ranking = rank_maps(
        context.model,
        run.source,
        top=_TOP_MAPS,
        heal=True,
        mutations=mutator.families,
        severity=mutator.severity,
        fill=mutator.fill,
        limit=size,
        **context.options,
    )
    result = own_part(ranking.to_dict())
    result |= {"maps": result["maps"][:50], "ranked": len(ranking.maps)}
    return result, {"maps": [_show_map(context, entry) for entry in ranking.top(_TOP_MAPS)]}


def _show_map(context: AuditContext, entry: FeatureMap) -> dict[str, Any] | None:
    """On the held-out input that moves it most."""
    if entry.cause is None:
        return None
    run, position, found = context.runs["test"], entry.cause.inputs[0].index, list[Tensor]()
    clean = inputs_at(run, [position])[position][None].float()
    both = torch.cat([clean, context.mutator(clean, torch.tensor([position]))])
    layer = next(layer for layer in run.runner.layers if layer.name == entry.layer)
    outputs = run.runner.forward(
        both, [layer], lambda _, g: found.append(g[:, entry.channel].clone())
    )
    folded = layer.batch_axis is not None and layer.single[layer.batch_axis] > 1
    before, after = (
        on_grid(from_windows(m) if folded else m, both.shape) for m in found[0].float()
    )
    low, high = float(min(before.min(), after.min())), float(max(before.max(), after.max()))
    answers = map(as_answer, run.runner.task.predictions(outputs).tolist())
    return {
        "answers": [spell(answer, run.class_names) for answer in answers],
        "inputs": list(map(picture, both)),
        "maps": [heat(grid, low, high, LEVEL) for grid in (before, after)],
        "difference": heat((after - before).abs(), 0, high - low, CHANGE),
        "grid": list(before.shape),
    }
