"""Fuzzing, and a gallery of what it found."""

from collections import defaultdict
from itertools import islice, zip_longest
from statistics import fmean

from neurogauge.data.images import open_image, pixels
from neurogauge.fuzzing.driver import fuzz
from neurogauge.fuzzing.table import USUAL_SEVERITY
from neurogauge.perturb.families import without_flips
from neurogauge.pipeline.auditing.pictures import (
    picture,
)
from neurogauge.pipeline.auditing.subject import Findings, Subject, inputs_at, own_part
from neurogauge.results.cases import spell
from neurogauge.results.fuzzing import Fuzzing

CORPUS = "corpus"
_GALLERY = 120


def fuzz_into(subject: Subject, data: str, size: int, folder: str) -> Fuzzing:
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
    found, by_fault = fuzz_into(subject, "test", size, CORPUS), defaultdict(list)
    for case in sorted(found.cases, key=lambda case: (len(case.mutations), case.size)):
        by_fault[case.fault(found.classes)].append(case)
    turns = zip_longest(*(by_fault[group.name] for group in found.by_fault))
    shown = list(islice((case for turn in turns for case in turn if case), _GALLERY))
    seeds = inputs_at(subject.runs["test"], [case.seed for case in shown])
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
    borders = (side for x in seeds.values() for side in (x[:, [0, -1]], x[:, :, [0, -1]]))
    edge = fmean(float(side.float().mean()) for side in borders) if seeds else None
    return own_part(found.to_dict()) | {"edge": edge}, {"gallery": gallery}
