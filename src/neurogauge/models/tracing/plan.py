"""The layer plan: which calls of a forward pass make layers, and how to read their tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from torch import Tensor

from neurogauge.models.tracing import operations as ops
from neurogauge.models.tracing.intercept import Network, Place
from neurogauge.models.tracing.outputs import Output
from neurogauge.results.layout import LayerInfo
from neurogauge.runtime.errors import InputError, ModelError, listing

_DEFAULT = {ops.ACTIVATION, ops.POOLING, ops.RECURRENT, ops.ATTENTION, ops.OUTPUT}
PRESETS = {
    "default": _DEFAULT,
    "deepgauge": _DEFAULT | {ops.SOFTMAX},
    "all": _DEFAULT | {ops.CONVOLUTION, ops.LINEAR, ops.NORMALISATION, ops.RESIDUAL},
}


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    kind: str
    operation: str
    step: int | None  # None for the output and its softmax, which follow the pass.
    single: tuple[int, ...]  # The tensor's shape in a batch of one.
    batch_axis: int | None  # None where the tensor cannot be split by input.
    batch_outer: bool
    channel_axis: int | None
    aliases: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """(channels, *positions) for one input."""
        channels = 1 if self.channel_axis is None else self.single[self.channel_axis]
        positions = (
            size
            for axis, size in enumerate(self.single)
            if axis != self.channel_axis and (axis != self.batch_axis or size > 1)
        )
        return channels, *positions

    @property
    def positions(self) -> int:
        return math.prod(self.shape[1:])

    def info(self, neuron: str) -> LayerInfo:
        neurons = math.prod(self.shape) if neuron == "element" else self.shape[0]
        return LayerInfo(self.name, self.kind, self.operation, self.shape, neurons)

    def grid(self, tensor: Tensor, inputs: int) -> Tensor:
        """View this layer's tensor as (inputs, channels, *positions), without a copy."""
        batch, channel = self.batch_axis, self.channel_axis
        assert batch is not None
        if tensor.ndim < len(self.single) and tensor.numel() == math.prod(self.single):
            tensor = tensor.reshape(self.single)  # A bare `squeeze` also takes a batch of one.
        folded = self.single[batch] > 1
        if (
            tensor.ndim != len(self.single)
            or (tensor.shape[batch] % inputs if folded else tensor.shape[batch] != inputs)
            or (channel is not None and tensor.shape[channel] != self.single[channel])
        ):
            raise ModelError(
                f"Layer {self.name} has shape {tuple(tensor.shape)} for {inputs} inputs, where "
                f"one input gave {self.single}. Its shape depends on the inputs' values; leave "
                f"it out with --layers 'default,!{self.name}'."
            )
        if folded:
            tensor = tensor.unflatten(batch, (inputs, -1) if self.batch_outer else (-1, inputs))
            channel = None if channel is None else channel + (channel > batch)
            batch += not self.batch_outer
        if channel is None:
            return tensor.movedim(batch, 0).unsqueeze(1)
        return tensor if (batch, channel) == (0, 1) else tensor.movedim((batch, channel), (0, 1))

    def matches(self, glob: str) -> bool:
        return any(name == glob or fnmatchcase(name, glob) for name in (self.name, *self.aliases))


@dataclass(frozen=True)
class Plan:
    network: Network
    steps: tuple[Place, ...]
    layers: tuple[Layer, ...]
    output: Output
    features: Layer | None  # The input of the last linear operation before the logits.
    # A detector's plan has only the steps that every input takes, and a pass ignores any other.
    only: frozenset[Place] | None = None
    left_out: tuple[str, ...] = ()  # The modules that make layers among those others.

    def logits(self, scores: Tensor, inputs: int) -> Tensor:
        """The model's scores in the shape of the output layer, in float32."""
        output = self.layers[-2]
        scores = scores.reshape(inputs, -1) if len(output.single) == 2 else scores
        return output.grid(scores, inputs).float()

    def select(self, selection: Sequence[str]) -> tuple[Layer, ...]:
        """The layers that presets and globs name, less those that a `!glob` names."""
        wanted = [term for term in selection if not term.startswith("!")] or ["default"]
        unwanted = [term[1:] for term in selection if term.startswith("!")]
        chosen = self.named(wanted) - self.named(unwanted)
        if not chosen:
            raise InputError(f"--layers {','.join(selection)} leaves no layer. {self._offer()}")
        layers = tuple(layer for layer in self.layers if layer in chosen)
        if self.only is not None:  # A list of detections holds no neurons.
            layers = tuple(layer for layer in layers if layer.step is not None) or layers
        for layer in layers:
            if layer.batch_axis is None and layer.step is not None:
                raise ModelError(
                    f"Layer {layer.name}, made by {self.steps[layer.step]}, does not have one "
                    "slice for each input, so it cannot be measured. Leave it out with "
                    f"--layers '{','.join(selection)},!{layer.name}'."
                )
        return layers

    def named(self, terms: Sequence[str]) -> set[Layer]:
        found: set[Layer] = set()
        for term in terms:
            kinds = PRESETS.get(term, PRESETS["all"])
            matched = {
                layer
                for layer in self.layers
                if (layer.kind in kinds and (term in PRESETS or layer.matches(term)))
                or layer.name == term
            }
            if not matched:
                raise InputError(f"--layers '{term}' matches no layer. {self._offer()}")
            found |= matched
        return found

    def _offer(self) -> str:
        names = (layer.name for layer in self.layers if layer.kind != ops.SOFTMAX)
        return f"The presets are {listing(PRESETS)}, and the layers: {listing(names, 60)}."
