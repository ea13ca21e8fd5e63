"""Fuzzing, and a gallery of what it found."""

from collections import defaultdict
from itertools import islice, zip_longest
from statistics import fmean

from torch import Tensor

from neurogauge.auditing.context import AuditContext, Findings, inputs_at, own_part
from neurogauge.auditing.pictures import (
    picture,
)
from neurogauge.data.readers.corpora import CorpusSource
from neurogauge.data.stream import ReadOptions
from neurogauge.engine.loop import EvaluationLoop
from neurogauge.fuzzing.driver import fuzz
from neurogauge.fuzzing.registry import USUAL_SEVERITY
from neurogauge.perturb.families import without_flips
from neurogauge.results.cases import Case, spell
from neurogauge.results.fuzzing import Fuzzing

CORPUS = "corpus"
_GALLERY = 120


def fuzz_into(context: AuditContext, data: str, size: int, folder: str) -> Fuzzing:
    return fuzz(
        context.model,
        context.runs[data].source,
        out=context.folder / folder,
        shrink=data == "test",
        mutations=without_flips(context.mutator.families),
        severity=USUAL_SEVERITY * context.mutator.severity,
        fill=context.mutator.fill,
        limit=size,
        **context.options,
    )


def find_failures(context: AuditContext, size: int) -> Findings:
    """The gallery takes the smallest of each fault type in turn."""
    found, by_fault = fuzz_into(context, "test", size, CORPUS), defaultdict(list)
    for case in sorted(found.cases, key=lambda case: (len(case.mutations), case.size)):
        by_fault[case.fault(found.classes)].append(case)
    turns = zip_longest(*(by_fault[group.name] for group in found.by_fault))
    shown = list(islice((case for turn in turns for case in turn if case), _GALLERY))
    seeds = inputs_at(context.runs["test"], [case.seed for case in shown])
    changed = _images_of(found, shown, context)
    gallery = [
        {
            **case.to_dict(),
            "fault": case.fault(found.classes),
            "mutations": case.mutations,
            "answers": [spell(answer, found.classes) for answer in (case.label, case.predicted)],
            "inputs": [
                picture(seeds[case.seed]),
                picture(changed[case.path]),
            ],
        }
        for case in shown
    ]
    borders = (side for x in seeds.values() for side in (x[:, [0, -1]], x[:, :, [0, -1]]))
    edge = fmean(float(side.float().mean()) for side in borders) if seeds else None
    return own_part(found.to_dict()) | {"edge": edge}, {"gallery": gallery}


def _images_of(found: Fuzzing, cases: list[Case], context: AuditContext) -> dict[str, Tensor]:
    if not cases:
        return {}
    corpus = CorpusSource(found.folder)
    rows = {case.path: row for row, case in enumerate(corpus.cases)}
    images = inputs_at(
        EvaluationLoop(context.model, corpus, ReadOptions()), [rows[case.path] for case in cases]
    )
    return {case.path: images[rows[case.path]] for case in cases}
