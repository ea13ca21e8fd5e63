"""The profile, and coverage: as the suite grows, and neuron by neuron."""

from typing import Any

import numpy as np

from neurogauge.auditing.context import AuditContext, Findings, own_part
from neurogauge.coverage.covering import compare_scales, require_room
from neurogauge.coverage.meter import Meter
from neurogauge.coverage.profiling import profile_run
from neurogauge.coverage.ranges import KMNC, SNAC
from neurogauge.coverage.scoring import score_suites
from neurogauge.results.coverage import Basis, Coverage
from neurogauge.results.profile import Profile

PROFILE, COVERAGE = "profile.safetensors", "coverage.safetensors"
_MOST_SHOWN = 40_000  # Neurons, which the layers share equally if there are more.
_STRIP = 50  # Cells that a neuron's sections are drawn in.


def make_profile(context: AuditContext, size: int) -> Findings:
    profile = profile_run(context.fresh("train", size), context.criteria)
    profile.save(context.folder / PROFILE)
    return own_part(profile.to_dict()), {}


def measure_coverage(context: AuditContext, size: int) -> Findings:
    """One pass, in a random order, with a reading at each doubling."""
    run, profile = context.fresh("test", size), Profile.load(context.folder / PROFILE)
    require_room(context.criteria, [run])
    meter, order, growth, done = (
        Meter(run, context.criteria, profile),
        run.stream.shuffled("growth"),
        [],
        0,
    )
    for end in sorted({-(-len(order) // 2**n) for n in range(7)}):
        for batch in run.batches("Covering", np.sort(order[done:end])):
            meter.add(batch)
        done, tally = end, run.tally_so_far()
        if tally.inputs:
            so_far = score_suites(
                run.runner.setup, context.criteria, [(tally, meter.export())], None
            )
            growth.append({"inputs": tally.inputs, "coverage": dict(so_far)})
    measured = [(run.tally(), meter.export())]
    if run.runner.images:
        compare_scales(measured[0][0], profile.tally)
    coverage = score_suites(run.runner.setup, context.criteria, measured, Basis.of(profile))
    coverage.save(context.folder / COVERAGE)
    result = coverage.to_dict()
    neurons = _neurons(context, profile, coverage)
    return own_part(result) | {"layers": result["layers"], "growth": growth}, neurons


def _neurons(context: AuditContext, profile: Profile, coverage: Coverage) -> dict[str, Any]:
    """For each layer, rows of: low, high, sections hit, their strip, and the ends passed."""
    if (kmnc := next((c for c in context.criteria if isinstance(c, KMNC)), None)) is None:
        return {}
    states, layout = coverage.suites[0].states, profile.layout
    ends = (states[c.name] for c in context.criteria if isinstance(c, SNAC))
    passed = max(ends, key=len, default={})
    each = layout.neurons if layout.neurons <= _MOST_SHOWN else _MOST_SHOWN // len(layout.layers)
    starts = np.unique(np.arange(_STRIP) * kmnc.k // _STRIP)
    layers = []
    for whole in layout.slices.values():
        part = slice(whole.start, min(whole.stop, whole.start + each))
        bits = np.unpackbits(states[kmnc.name]["sections"][part], 1, kmnc.k, "little")
        shares = np.add.reduceat(bits, starts, 1, np.int64) / np.diff(starts, append=kmnc.k)
        strips = np.ceil(9 * shares).astype(np.uint8) + ord("0")
        layers.append(
            [
                [
                    *(float(f"{end[n]:.4g}") for end in (profile.low, profile.high)),
                    int(row.sum()),
                    strip.tobytes().decode(),
                    " and ".join(
                        side for side in ("below", "above") if side in passed and passed[side][n]
                    ),
                ]
                for n, row, strip in zip(range(part.start, part.stop), bits, strips, strict=True)
            ]
        )
    return {"sections": kmnc.k, "layers": layers}
