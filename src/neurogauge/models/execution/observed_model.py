"""A model made ready for inputs of one kind: on its device, with its layer plan."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from neurogauge.data.depth import SHALLOW, white_level
from neurogauge.data.normalisation import Normalisation
from neurogauge.data.padding import by_length
from neurogauge.data.random_keys import keys, uniform
from neurogauge.data.source import Item, Source
from neurogauge.kernels.choosing import triton_kernels
from neurogauge.models.execution import observer
from neurogauge.models.execution.devices import device_of, dtype_of, on_device
from neurogauge.models.execution.evaluation import evaluating, full_precision
from neurogauge.models.execution.graphs import Recording
from neurogauge.models.execution.input_format import fit
from neurogauge.models.execution.scaling import normalisation_in, without_published_geometry
from neurogauge.models.fingerprint import describe_code, hash_weights
from neurogauge.models.loading.onnx_files import Converted
from neurogauge.models.model import Model
from neurogauge.models.tracing.computation import hash_computation
from neurogauge.models.tracing.discovery import discover
from neurogauge.models.tracing.intercept import Network
from neurogauge.models.tracing.outputs import per_input
from neurogauge.models.tracing.plan import Layer
from neurogauge.results.layout import Layout
from neurogauge.results.setup import Setup
from neurogauge.runtime.errors import InputError, ModelError

T = TypeVar("T")


def _ignore(layer: Layer, grid: Tensor) -> None:
    pass


class ObservedModel:
    def __init__(self, model: Model, items: list[Item], source: Source) -> None:
        self.model, self.device = model, model.device
        self.net, self.dtype = on_device(model.net, self.device, model.dtype), model.dtype
        self.network, self._source = Network(self.net), source
        self.task, self.regression = model.task, model.task.tolerance is not None
        self._channels_last = False
        self.triton = triton_kernels(model.kernels, self.device)
        self._recordings: dict[Hashable, Recording[Any]] = {}
        self.passes = 0  # Inputs that have gone forwards, in whole or in part.
        self._takes_indices = getattr(self.net, "takes_indices", False) or any(
            isinstance(module, nn.Embedding | nn.EmbeddingBag) for module in self.net.modules()
        )
        self.normalisation: Normalisation | None = None  # The data's, in place of the model's.
        self.undone: Normalisation | None = None  # What is taken off the data as it is read.
        with torch.no_grad():
            published = without_published_geometry(model, source, items[0])
            self.preparation, self.pair = fit(published, items, source, self._attempt)
            self.images = self.preparation.axes != "plain" and self.pair.ndim == 4
            self.tokens = self.pair.ndim == 2 and not self.pair.is_floating_point()
            if self.images and self.pair.is_floating_point():
                self._settle_normalisation()
            self.white = white_level(items[0], self.pair) if self.images else SHALLOW
            fed = self.feed(self.pair)
            if isinstance(model.net, Converted):
                with evaluating(self.network, self.device):
                    model.net.verify(fed[[0, 1, 0]].to(device_of(model.net), dtype_of(model.net)))
            form = "logits" if self.regression else model.output
            self.plan = discover(self.network, fed, self.images, model.logits, form)
        self.refusal = ""  # Why its outputs cannot be called right or wrong, though they are flat.
        self.layers = self.plan.select(model.layers)
        self.layout = Layout(tuple(layer.info(model.neuron) for layer in self.layers), model.neuron)
        self._try_channels_last()

    @property
    def classes(self) -> int | None:
        """The number of classes, or None where the output is not a list of scores."""
        shape = self.plan.layers[-2].shape
        scores = len(shape) == 1 and not self.regression and not self.refusal
        return max(shape[0], 2) if scores else None

    def require_classifier(self, job: str) -> None:
        if self.regression:
            raise InputError(f"{job} needs classes, which a regression does not have.")
        if self.refusal:
            raise ModelError(f"{job} needs a classifier. {self.refusal}")
        if self.classes is None:
            raise ModelError(
                f"{job} needs a classifier, with one score for each class, but the model's "
                f"output for one input has shape {self.plan.layers[-2].shape}."
            )

    @property
    def has_answers(self) -> bool:
        """Whether its outputs can be called right or wrong."""
        return self.regression or self.classes is not None

    def require_answers(self, job: str) -> None:
        if not self.regression:
            self.require_classifier(job)

    def require_images(self, job: str, where: str) -> None:
        if not self.images:
            kind = "tokens" if self.tokens else f"inputs of shape {tuple(self.pair.shape[1:])}"
            raise InputError(
                f"{job} needs images, but {where} gives {kind}. "
                "profile, cover and select take any input."
            )

    def require_features(self) -> Layer:
        self.require_classifier("A measure of the penultimate features")
        if self.plan.features is None:
            raise ModelError(
                "The penultimate features are the input of the last linear operation, "
                "but the model has none before its logits."
            )
        return self.plan.features

    def forward(
        self, x: Tensor, layers: Sequence[Layer] = (), callback: observer.Callback = _ignore
    ) -> Tensor:
        """The logits (inputs, classes) of pixels `x`. A single logit z becomes (0, z).

        Gradients are kept only if `x` asks for them.
        """
        if self.tokens and len(groups := by_length(x)) > 1:
            rows, parts = zip(*((r, self.forward(ids)) for r, ids in groups), strict=True)
            return torch.cat(parts)[torch.cat(rows).argsort()]
        self.passes += len(x)
        with torch.set_grad_enabled(x.requires_grad), evaluating(self.network, self.device):
            fed = self.feed(groups[0][1] if self.tokens else x)
            return self.answers(observer.observe(self.plan, fed, layers, callback))

    def replayed(self, key: Hashable, work: Callable[[Tensor], T], x: Tensor) -> T:
        """`work(x)`, one pass of the model, from a CUDA graph."""
        passes = self.passes + len(x)
        if (key, x.shape) not in self._recordings:
            self._recordings[key, x.shape] = Recording(work, x)
        self.passes = passes
        result: T = self._recordings[key, x.shape](x)
        return result

    def answers(self, logits: Tensor) -> Tensor:
        """The model's logits in the form that the task judges."""
        if self.regression:
            return logits.flatten(1)
        return F.pad(logits, (1, 0)) if logits.shape[1:] == (1,) else logits

    def feed(self, x: Tensor) -> Tensor:
        """Pixels as the network takes them: normalised, and in its type and memory layout."""
        return self._feed(x, self.images, self.normalisation)

    def forward_until(
        self, x: Tensor, layers: Sequence[Layer], callback: observer.Callback
    ) -> None:
        """As `forward`, but end the pass at the last of `layers`."""
        self.passes += len(x)
        with torch.set_grad_enabled(x.requires_grad), evaluating(self.network, self.device):
            observer.observe_until(self.plan, self.feed(x), layers, callback)

    def _attempt(self, x: Tensor, images: bool) -> None:
        with evaluating(self.network, self.device):
            per_input(self.net(self._feed(x, images)), 2)

    def _try_channels_last(self) -> None:
        """A CPU convolves and pools faster when channels are last in memory.

        The input's layout carries through the network, so its weights are left as they are.
        """
        convolves = any(layer.operation == "conv2d" for layer in self.plan.layers)
        asked = self.model.kernels in ("fused", "graphed")
        if self.images and convolves and (asked or self.device.type == "cpu"):
            usual, rounding = self.forward(self.pair), max(1e-4, 4 * torch.finfo(self.dtype).eps)
            self._channels_last = True
            try:
                gap = (self.forward(self.pair) - usual).abs().max()
                self._channels_last = bool(gap <= rounding * usual.abs().max())
            except RuntimeError:  # `view` refuses a tensor in that layout.
                self._channels_last = False

    def _settle_normalisation(self) -> None:
        self.undone = normalisation_in(self.pair, self.model, self._source)
        if self.undone is not None:
            self.pair = self.undone.undo(self.pair)
        needed = self.undone or self._source.normalisation
        if needed is not None and not self.model.scaling_given:
            self.normalisation = Normalisation(*needed)

    def _feed(self, x: Tensor, images: bool, normalisation: Normalisation | None = None) -> Tensor:
        x = x.to(self.device)
        if x.is_floating_point():
            wide = x.to(torch.promote_types(self.dtype, torch.float32))
            # Always a copy, since the network may work on its input in place.
            order = torch.channels_last if self._channels_last else torch.contiguous_format
            fed = torch.empty(x.shape, dtype=self.dtype, device=self.device, memory_format=order)
            if normalisation is not None:
                return fed.copy_(normalisation.apply(wide))
            return fed.copy_(self.model.normalise(wide, images))
        if not self._takes_indices:
            raise InputError(
                f"{self._source.name} holds integers ({x.dtype}), whose scale is unknown. "
                "Convert pixels to uint8, which is divided by 255, and anything else to float32."
            )
        return x.long().clone()

    @cached_property
    def setup(self) -> Setup:
        model = self.model
        return Setup(
            model=model.name,
            weights=hash_weights(model.net),
            precision=str(self.dtype).removeprefix("torch."),
            device=str(self.device),
            mean=model.mean,
            std=model.std,
            resize=model.resize,
            crop=model.crop,
            transform=None if model.transform is None else describe_code(model.transform),
            image=tuple(self.pair.shape[1:]) if self.images else None,
            selection=",".join(model.layers),
            response=self._response(),
            layout=self.layout,
            interpolation=model.interpolation if model.resize else "bilinear",
            tolerance=self.task.tolerance,
            columns=self._source.columns,
        )

    @cached_property
    def computation(self) -> str:
        """A hash of what the network does with an input, whatever its weights."""
        with torch.no_grad(), evaluating(self.network, self.device):
            return hash_computation(self.network, self._feed(self.pair, self.images).contiguous())

    @cached_property
    def has_gradient(self) -> bool:
        """Whether the outputs have a slope to follow. Rounding the input, for one, flattens it."""
        x = self.pair.to(self.device, torch.float32)
        # The first inputs may be blank, or lie on a kink, so a noisy copy of each is tried too.
        noise = uniform(keys(0, "slope noise", torch.arange(len(x))), *x.shape[1:]).to(x)
        x = torch.cat([x, 0.9 * x + 0.1 * noise]).requires_grad_()
        passes, outputs = self.passes, self.forward(x)
        self.passes = passes
        if not outputs.requires_grad:
            return False
        weights = uniform(keys(0, "slope", torch.zeros(1)), outputs[0].numel()).to(outputs)
        with full_precision(self.device):
            total = (outputs.flatten(1) * weights).sum()
            (slope,) = torch.autograd.grad(total, x, allow_unused=True)
        return slope is not None and bool(slope.any())

    def _response(self) -> tuple[float, ...]:
        """Outputs on a fixed input, if two copies agree. They show a change to the model's code.

        The first 16 stand as they are, and the rest as the means of up to 48 groups.
        """
        if (x := self._fixed_input()) is None or (outputs := self._try(x)) is None:
            return ()
        if outputs.shape[1] > 16:
            rest = outputs[:, None, 16:]
            means = F.adaptive_avg_pool1d(rest, min(48, rest.shape[2]))[:, 0]
            outputs = torch.cat([outputs[:, :16], means], 1)
        first, second = outputs
        steady = first.isfinite().all() and (first - second).abs().max() <= 1e-4 * first.abs().max()
        return tuple(first.tolist()) if steady else ()

    def _fixed_input(self) -> Tensor | None:
        """Two copies of one that is the same whatever the data."""
        if self.tokens:
            return torch.tensor([[1, 0, 1, 1, 0, 0, 1, 0]] * 2)
        if not self.pair.is_floating_point():
            return None
        shape = self.pair.shape[1:]
        if not self.images and (len(shape) != 1 or self._try(F.pad(self.pair, (0, 1))) is not None):
            return None  # A sequence, whose length may be another in other data.
        return uniform(keys(0, "response", torch.zeros(2)), *shape)

    def _try(self, x: Tensor) -> Tensor | None:
        try:
            with torch.no_grad(), evaluating(self.network, self.device):
                logits = observer.observe(self.plan, self._feed(x, self.images), (), _ignore)
        except Exception:  # The model owes us nothing on inputs that are not the user's.
            return None
        return self.answers(logits).flatten(1)
