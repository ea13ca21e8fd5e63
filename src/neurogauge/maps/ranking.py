"""Rank every feature map by its vulnerability score, FVS."""

from dataclasses import replace

import torch
from torch import nn

from neurogauge.data.opening import Data
from neurogauge.data.stream import Reading
from neurogauge.maps.distance import compare, map_layers, map_layout
from neurogauge.models.model import Model
from neurogauge.models.run import Run
from neurogauge.perturb.families import Mutations
from neurogauge.perturb.mutating import Mutator
from neurogauge.perturb.mutation import Fill
from neurogauge.perturb.pixels import require_pixels
from neurogauge.results.maps import FeatureMap, MapRanking
from neurogauge.runtime.errors import InputError


def rank_maps(
    model: Model | nn.Module,
    data: Data,
    *,
    mutations: Mutations = "deepfeature",
    severity: float = 1.0,
    fill: Fill = 0.0,
    batch_size: int | None = None,
    limit: int | None = None,
    seed: int = 0,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> MapRanking:
    """Rank the feature maps by how far one random mutation of each input moves them."""
    mutator = Mutator.of(mutations, severity, fill, seed)
    run = Run(model, data, Reading(batch_size, limit, seed, skip_unreadable, progress))
    if batch_size is None:
        run.batch_size = max(1, run.batch_size // 2)  # Each input runs beside its mutation.
    layers = map_layers(run.runner)
    layout = map_layout(layers)
    total = torch.zeros(layout.neurons, dtype=torch.float64, device=run.runner.device)
    changed = correct = moved = 0
    for batch in run.batches("Ranking maps"):
        require_pixels(batch.x, run.name, run.runner.images)
        mutated = mutator(batch.x, batch.index)
        moved += int((mutated != batch.x).any())
        found = compare(run, layers, batch, mutated)
        run.record(batch, found.clean_logits)
        total += found.distances.sum(0, dtype=torch.float64)
        predicted = found.logits.argmax(1)
        changed += int((predicted != found.clean_logits.argmax(1)).sum())
        correct += 0 if batch.labels is None else int((predicted == batch.labels).sum())
    tally = run.tally()
    if not moved:
        raise InputError(
            "The mutations changed no image, so nothing can be ranked. Raise --severity."
        )
    names = [(layer.name, channel) for layer in layers for channel in range(layer.shape[0])]
    maps = [
        FeatureMap(*name, fvs=fvs, constant=fvs == 0)
        for name, fvs in zip(names, (total / tally.inputs).tolist(), strict=True)
    ]
    return MapRanking(
        setup=replace(run.runner.setup, layout=layout),
        tally=tally,
        maps=tuple(sorted(maps, key=lambda entry: -entry.fvs)),
        mutations=tuple(map(str, mutator.families)),
        severity=severity,
        fill=mutator.fill,
        seed=seed,
        mutated_accuracy=correct / tally.labelled if tally.labelled else None,
        changed=changed / tally.inputs if run.runner.classes else None,
    )
