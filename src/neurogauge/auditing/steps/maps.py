"""The most fragile feature maps, each pictured on the input that moves it most."""

from collections.abc import Iterator
from typing import Any, TypedDict, cast

import numpy as np
import torch
from torch import Tensor

from neurogauge.auditing.context import AuditContext, own_part
from neurogauge.auditing.pictures import (
    CHANGE,
    LEVEL,
    from_windows,
    heat,
    on_grid,
    picture,
)
from neurogauge.auditing.steps.base import Counts, Details, Step
from neurogauge.auditing.suggestions import Suggestions
from neurogauge.data.side_inputs import joined_sides
from neurogauge.maps.distance import map_layers
from neurogauge.maps.ranking import rank_maps
from neurogauge.report.words import plural, share
from neurogauge.results.cases import as_answer
from neurogauge.results.maps import FeatureMap
from neurogauge.results.summary import (
    CAUTION,
    Finding,
    Section,
    Tile,
)
from neurogauge.runtime.errors import InputError

_TOP_MAPS = 5


class Healing(TypedDict):
    maps: int
    inputs: int


class MapsResult(Counts):
    neurons: int
    mutations: list[str]
    severity: float
    fill: float | str
    seed: int
    mutated_accuracy: float | None
    changed: float | None
    search: None
    healing: Healing
    healed: float | None
    healed_samples: int
    healed_interval: list[float] | None
    healed_control: float | None
    healed_control_samples: int
    healed_control_interval: list[float] | None
    maps: list[dict[str, Any]]  # The most fragile, each as in the JSON of `maps`.
    ranked: int


class MapsStep(Step[MapsResult]):
    name = "maps"
    data = ("test",)
    share = 14
    least = 32
    priority = 30
    section = Section("maps", "Feature maps", place=40)

    def obstacle(self, context: AuditContext) -> str:
        if cause := context.why_no_layers or context.why_no_mutations:
            return cause
        try:
            map_layers(context.runs["test"].runner)
        except InputError:
            return "The observed layers hold no feature map. Name some that do with --layers."
        return ""

    def most(self, context: AuditContext) -> int:
        return min(context.size("test"), 10_000)

    def cost(self, context: AuditContext) -> float:
        costs = context.costs
        return costs.read + 4 * costs.forward + costs.mutate

    def depends_on(self, context: AuditContext) -> list[object]:
        return context.mutation_conditions

    def run(self, context: AuditContext, size: int) -> tuple[MapsResult, Details]:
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
        shown = [_show_map(context, entry) for entry in ranking.top(_TOP_MAPS)]
        return cast(MapsResult, result), {"maps": shown}

    def tile(self, result: MapsResult) -> Tile | None:
        if result["mutated_accuracy"] is None:
            return None
        value, note = share(result["mutated_accuracy"]), f"of {plural(result['inputs'], 'input')}"
        return Tile("Under mutation", value, note, "maps/mutated_accuracy", place=20)

    def findings(self, result: MapsResult, suggest: Suggestions) -> Iterator[Finding]:
        healed, control = result["healed"], result["healed_control"]
        interval = result["healed_interval"]
        if healed is None or control is None or interval is None:
            return
        if interval[0] > control:
            top = result["maps"][0]
            yield Finding(
                CAUTION,
                self.section.anchor,
                f"{result['healing']['maps']} of {result['ranked']:,} feature maps account for "
                f"{share(healed)} of failures under mutation",
                f"Restoring them undoes those failures; random maps undo "
                f"{share(control)}. The most fragile is channel {top['channel']} "
                f"of {top['layer']}.",
                suggest.command("maps", "--attack", data="test"),
            )


def _show_map(context: AuditContext, entry: FeatureMap) -> dict[str, Any] | None:
    """On the held-out input that moves it most."""
    if entry.cause is None:
        return None
    run, position, found = context.runs["test"], entry.cause.inputs[0].index, list[Tensor]()
    (batch,) = run.batches("", np.array([position]))
    clean, side, task = batch.x.float(), joined_sides([batch.side] * 2), run.runner.task
    both = torch.cat([clean, context.mutator(clean, torch.tensor([position]))])
    layer = next(layer for layer in run.runner.layers if layer.name == entry.layer)
    outputs = run.runner.forward(
        both, [layer], lambda _, g: found.append(g[:, entry.channel].clone()), side=side
    )
    folded = layer.batch_axis is not None and layer.single[layer.batch_axis] > 1
    before, after = (
        on_grid(from_windows(m) if folded else m, both.shape) for m in found[0].float()
    )
    low, high = float(min(before.min(), after.min())), float(max(before.max(), after.max()))
    answers = map(as_answer, task.answers(outputs, task.predictions(outputs[[0, 0]])).tolist())
    return {
        "answers": [task.spell(answer, run.class_names) for answer in answers],
        "inputs": list(map(picture, both)),
        "maps": [heat(grid, low, high, LEVEL) for grid in (before, after)],
        "difference": heat((after - before).abs(), 0, high - low, CHANGE),
        "grid": list(before.shape),
    }
