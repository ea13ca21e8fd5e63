"""The healing test: give a failing input its clean maps back, and see if it recovers."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from neurogauge.data.random_keys import keys, uniform
from neurogauge.engine.loop import EvaluationLoop
from neurogauge.maps.distance import Map
from neurogauge.maps.survey import Mutated
from neurogauge.models.tracing.plan import Layer
from neurogauge.results.shares import Share

Masks = dict[Layer, Tensor]  # Which channels to restore: (inputs or 1, channels).


class Healer:
    """Counts the failures healed by all the maps together, by a control, and by each alone."""

    def __init__(self, run: EvaluationLoop, maps: Sequence[Map]) -> None:
        self.run, self.maps = run, maps
        self.per_layer = Counter(entry.layer for entry in maps)
        self._waiting: list[tuple[Tensor, ...]] = []
        self._failures, self._healed = 0, [0] * (2 + len(maps))

    def update(self, found: Mutated) -> None:
        columns = (found.batch.x, found.x, found.labels, found.batch.index.to(found.x.device))
        if found.failed.any():
            self._waiting.append(tuple(column[found.failed] for column in columns))
        if sum(len(row[0]) for row in self._waiting) >= self.run.batch_size:
            self._heal()

    def result(self) -> tuple[Share, Share, list[Share]]:
        self._heal()
        shares = self.run.team.gather([self._failures, *self._healed])
        failures, *healed = map(sum, zip(*shares, strict=True))
        together, control, *alone = (Share(count, failures) for count in healed)
        return together, control, alone

    def _heal(self) -> None:
        """Failures are few in any one batch, so they wait until they fill one of their own."""
        if not self._waiting:
            return
        columns = (torch.cat(parts) for parts in zip(*self._waiting, strict=True))
        for part in zip(*(column.split(self.run.batch_size) for column in columns), strict=True):
            self._heal_batch(*part)
        self._waiting = []

    def _heal_batch(self, clean: Tensor, mutated: Tensor, labels: Tensor, index: Tensor) -> None:
        runner, saved = self.run.runner, dict[Layer, Tensor]()
        runner.forward_until(
            clean, list(self.per_layer), lambda layer, grid: saved.update({layer: grid.clone()})
        )

        def healed_by(masks: Masks) -> int:
            def restore(layer: Layer, grid: Tensor) -> None:
                mask = masks[layer].view(*masks[layer].shape, *[1] * (grid.ndim - 2))
                grid.copy_(torch.where(mask, saved[layer], grid))

            outputs = runner.forward(mutated, list(masks), restore)
            return int(runner.task.right(outputs, labels).sum())

        trials = [self._masks(self.maps), self._control(index)]
        trials += [self._masks([entry]) for entry in self.maps]
        self._healed = [n + healed_by(masks) for n, masks in zip(self._healed, trials, strict=True)]
        self._failures += len(labels)

    def _masks(self, maps: Sequence[Map]) -> Masks:
        device = self.run.runner.device
        masks = {
            layer: torch.zeros(1, layer.shape[0], dtype=torch.bool, device=device)
            for layer, _ in maps
        }
        for layer, channel in maps:
            masks[layer][0, channel] = True
        return masks

    def _control(self, index: Tensor) -> Masks:
        """Each failure draws its own maps, so that no lucky draw decides the control."""
        masks = {}
        for layer, count in self.per_layer.items():
            key = keys(self.run.reading.seed, f"control {layer.name}", index)
            masks[layer] = uniform(key, layer.shape[0]).argsort(dim=1, stable=True) < count
        return masks
