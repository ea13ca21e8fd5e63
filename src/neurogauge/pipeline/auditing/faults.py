"""The steps that look for faults and mend them, each with the pictures that show its result."""

from collections import defaultdict
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurogauge.data.images import open_image, pixels
from neurogauge.fuzzing.driver import fuzz
from neurogauge.fuzzing.table import USUAL_SEVERITY
from neurogauge.maps.ranking import rank_maps
from neurogauge.models.run import Run
from neurogauge.perturb.families import without_flips
from neurogauge.pipeline.auditing.pictures import (
    CHANGE,
    LEVEL,
    from_windows,
    heat,
    on_grid,
    picture,
)
from neurogauge.pipeline.auditing.subject import Findings, Subject, own_part
from neurogauge.results.cases import as_answer, spell
from neurogauge.results.fuzzing import Fuzzing
from neurogauge.results.maps import FeatureMap
from neurogauge.retraining.repairing import repair
from neurogauge.selection.selecting import select

CORPUS, CASES, PICKS, WEIGHTS = "corpus", "training-cases", "picks.csv", "repaired.safetensors"
_TOP_MAPS, _GALLERY, _PICKS_SHOWN = 5, 120, 24


def _inputs(run: Run, positions: list[int]) -> dict[int, Tensor]:
    batches = run.batches("", np.unique(np.array(positions, np.int64)))
    return {n: x for batch in batches for n, x in zip(batch.index.tolist(), batch.x, strict=True)}


def find_maps(subject: Subject, size: int) -> Findings:
    mutator, run = subject.mutator, subject.runs["test"]
    ranking = rank_maps(
        subject.model,
        run.source,
        top=_TOP_MAPS,
        heal=True,
        mutations=mutator.families,
        severity=mutator.severity,
        fill=mutator.fill,
        limit=size,
        **subject.options,
    )
    result = own_part(ranking.to_dict())
    result |= {"maps": result["maps"][:50], "ranked": len(ranking.maps)}
    return result, {"maps": [_show_map(subject, entry) for entry in ranking.top(_TOP_MAPS)]}


def _show_map(subject: Subject, entry: FeatureMap) -> dict[str, Any] | None:
    """On the held-out input that moves it most."""
    if entry.cause is None:
        return None
    run, position, found = subject.runs["test"], entry.cause.inputs[0].index, list[Tensor]()
    clean = _inputs(run, [position])[position][None].float()
    both = torch.cat([clean, subject.mutator(clean, torch.tensor([position]))])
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


def _fuzz(subject: Subject, data: str, size: int, folder: str) -> Fuzzing:
    return fuzz(
        subject.model,
        subject.runs[data].source,
        out=subject.folder / folder,
        shrink=data == "test",
        mutations=without_flips(subject.mutator.families),
        severity=USUAL_SEVERITY * subject.mutator.severity,
        fill=subject.mutator.fill,
        limit=size,
        **subject.options,
    )


def find_failures(subject: Subject, size: int) -> Findings:
    """The gallery takes the smallest of each fault type in turn."""
    found, by_fault = _fuzz(subject, "test", size, CORPUS), defaultdict(list)
    for case in sorted(found.cases, key=lambda case: (len(case.mutations), case.size)):
        by_fault[case.fault(found.classes)].append(case)
    turns = zip_longest(*(by_fault[group.name] for group in found.by_fault))
    shown = list(islice((case for turn in turns for case in turn if case), _GALLERY))
    seeds = _inputs(subject.runs["test"], [case.seed for case in shown])
    gallery = [
        {
            **case.to_dict(),
            "fault": case.fault(found.classes),
            "mutations": case.mutations,
            "answers": [spell(answer, found.classes) for answer in (case.label, case.predicted)],
            "inputs": [
                picture(seed := seeds[case.seed]),
                picture(pixels(open_image(found.folder / case.path), len(seed)) / 255),
            ],
        }
        for case in shown
    ]
    return own_part(found.to_dict()), {"gallery": gallery}


def choose_inputs(subject: Subject, size: int) -> Findings:
    runs, mutator = subject.runs, subject.mutator
    chosen = select(
        subject.model,
        runs["pool"].source,
        budget=max(
            min(_PICKS_SHOWN, size, subject.size("pool")), min(size, subject.size("pool")) // 20
        ),
        train=runs["train"].source,
        val=runs["val"].source if "val" in runs else None,
        mutations=subject.mutations,
        severity=mutator.severity,
        fill=mutator.fill,
        limit=size,
        **subject.options,
    )
    chosen.save(subject.folder / PICKS)
    run, rows = runs["pool"], chosen.table()[:_PICKS_SHOWN]
    images = _inputs(run, [row[1] for row in rows]) if run.runner.images else {}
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


def repair_sizes(subject: Subject, steps: int) -> tuple[int, int]:
    """The inputs that judge a repair of so many steps, and the training inputs that are fuzzed."""
    room = 2**27 // subject.runs["test"].runner.pair[0].numel()
    return max(40, min(8 * steps, room)), max(8, steps // 3)


def mend(subject: Subject, steps: int) -> Findings:
    runs, mutator, (judged, seeds) = subject.runs, subject.mutator, repair_sizes(subject, steps)
    cases = _fuzz(subject, "train", min(seeds, max(1, subject.size("train") // 20)), CASES)
    val, test = (
        runs[name].in_memory(subject.sample(name, judged)) if name in runs else None
        for name in ("val", "test")
    )
    limit = subject.size("train") if val else min(subject.size("train"), 10 * judged)
    done = repair(
        subject.model,
        runs["train"].source,
        val=val,
        test=test,
        cases=cases,
        out=subject.folder / WEIGHTS,
        steps=steps,
        samples=max(40, judged // 2),
        mutations=subject.mutations,
        severity=mutator.severity,
        fill=mutator.fill,
        limit=max(limit, judged),
        **subject.options,
    )
    return own_part(done.to_dict()), {}
