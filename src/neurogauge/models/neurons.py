"""Neuron values, batch by batch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from neurogauge.data.keyed import keys
from neurogauge.data.opening import Data
from neurogauge.data.stream import Batch, Reading
from neurogauge.models.model import Model
from neurogauge.models.plan import Layer
from neurogauge.models.run import Run
from neurogauge.results.layout import Layout
from neurogauge.results.setup import Setup
from neurogauge.runtime.errors import InputError, ModelError

# From a layer's (inputs, channels, *positions) and the kind of neuron, to (inputs, neurons).
Reduction = Callable[[Tensor, str], Tensor]


@dataclass(frozen=True, eq=False)
class Activations:
    """One batch. Tensors are on the model's device, with a row for each input."""

    values: Tensor  # (inputs, neurons), float32.
    logits: Tensor
    labels: Tensor | None
    index: Tensor  # Positions in the data set.
    seed: int
    layout: Layout = field(repr=False)
    features: Tensor | None = None  # The flattened input of the last linear operation.
    reduced: dict[Reduction, Tensor] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Activations":
        """Some of the inputs."""
        columns = ("values", "logits", "labels", "index", "features")
        cut = {n: getattr(self, n)[rows] for n in columns if getattr(self, n) is not None}
        return replace(self, **cut, reduced={k: v[rows] for k, v in self.reduced.items()})

    @property
    def key(self) -> Tensor:
        """A random int64 for each input, the same in any batch or shard."""
        return keys(self.seed, "key", self.index)

    def layer(self, name: str) -> Tensor:
        """The (inputs, neurons) of one layer."""
        return self.values[:, self.layout.slices[name]]


def neuron_values(grid: Tensor, neuron: str) -> Tensor:
    if neuron == "element" or grid.ndim == 2:
        return grid.flatten(1)
    wide = torch.promote_types(grid.dtype, torch.float32)
    return grid.mean(tuple(range(2, grid.ndim)), dtype=wide)


def measure(
    run: Run, batch: Batch, reductions: Iterable[Reduction] = (), features: bool = False
) -> Activations:
    """One forward pass, which fills the neuron values and each further reduction."""
    runner, layout = run.runner, run.runner.layout
    filled = {
        reduction: torch.empty(
            len(batch), layout.neurons, dtype=torch.float32, device=runner.device
        )
        for reduction in (neuron_values, *reductions)
    }

    penultimate: list[Tensor] = []

    def fill(layer: Layer, grid: Tensor) -> None:
        if layer is runner.plan.features:
            penultimate.append(grid.movedim(1, -1).flatten(1).to(torch.float32, copy=True))
            return
        for reduction, matrix in filled.items():
            columns, values = matrix[:, layout.slices[layer.name]], reduction(grid, layout.neuron)
            if values.shape != columns.shape:
                raise ModelError(
                    f"Layer {layer.name} gave values of shape {tuple(values.shape)} where "
                    f"{tuple(columns.shape)} is needed. With --neuron element, every input must "
                    "have the same size."
                )
            columns.copy_(values)

    watched = (*runner.layers, runner.require_features()) if features else runner.layers
    logits = runner.forward(batch.x, watched, fill)
    values = filled.pop(neuron_values)
    run.require_finite(values, batch, list(layout.slices.items()))
    index, found = batch.index.to(runner.device), next(iter(penultimate), None)
    return Activations(values, logits, batch.labels, index, run.reading.seed, layout, found, filled)


def measure_all(
    run: Run, activity: str, reductions: Iterable[Reduction] = (), features: bool = False
) -> Iterator[Activations]:
    for batch in run.batches(activity):
        measured = measure(run, batch, reductions, features)
        run.record(batch, measured.logits)
        yield measured


def activations(
    model: Model | nn.Module,
    data: Data,
    *,
    batch_size: int | None = None,
    limit: int | None = None,
    seed: int = 0,
    skip_unreadable: bool = False,
    progress: bool = False,
) -> Iterator[Activations]:
    """Yield the neuron values, logits and labels of each batch of `data`.

    Between batches the model carries no hook and is in the mode that it came in.
    """
    run = Run(model, data, Reading(batch_size, limit, seed, skip_unreadable, progress))

    def batches() -> Iterator[Activations]:
        features = run.runner.plan.features is not None and run.runner.classes is not None
        yield from measure_all(run, "Running", features=features)
        run.tally()  # For its warnings.

    return batches()


def layers(
    model: Model | nn.Module, data: Data | None = None, *, skip_unreadable: bool = False
) -> Setup:
    """Find the layers that `model` is observed at: see the result's `layout`.

    Only the first two inputs of `data` are read. Models of the zoo need none.
    """
    if data is None:
        net = model.net if isinstance(model, Model) else model
        if not isinstance(shape := getattr(net, "input_shape", None), tuple):
            raise InputError("Layers are found by running the model. Give some inputs with --data.")
        data = torch.zeros(2, *shape)
    reading = Reading(skip_unreadable=skip_unreadable)
    return Run(model, data, reading, training=True).runner.setup
