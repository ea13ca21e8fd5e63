"""Which inputs of one data set are copies of inputs of another. The model plays no part."""

import torch

from neurogauge.data.source import Indices
from neurogauge.diagnosis import likeness
from neurogauge.diagnosis.leaks import find_leaks
from neurogauge.diagnosis.scanning import Scan
from neurogauge.diagnosis.traits import image_traits
from neurogauge.engine.loop import EvaluationLoop


def find_copies(
    run: EvaluationLoop,
    other: EvaluationLoop,
    picks: Indices | None = None,
    other_picks: Indices | None = None,
) -> dict[int, int]:
    """The position of each image of `run` that is a copy, and that of its original in `other`.

    The picks, which ascend, narrow either side down. Every repeat in `run` is listed.
    """
    leaks, _ = find_leaks(_sketched(other, other_picks), _sketched(run, picks), False)
    return {one["index"]: one["train_index"] for one in leaks}


def _sketched(run: EvaluationLoop, picks: Indices | None) -> Scan:
    parts = []
    for batch in run.batches(f"Searching {run.name} for copies", picks):
        small = likeness.thumbnails(batch.x, run.runner.any_size).cpu()
        notes = {"index": batch.index, "thumbnail": small, "spectrum": likeness.spectrum(small)}
        parts.append(notes | {f"trait {k}": one for k, one in image_traits(batch.x).items()})
    return Scan({name: torch.cat([part[name].cpu() for part in parts]) for name in parts[0]})
