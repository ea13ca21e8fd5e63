"""A hash of what a network computes, by which an edit to its code is noticed."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from secrets import token_hex
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from neurogauge.models.fingerprint import hash_script, hash_tensors
from neurogauge.models.inputs import Inputs
from neurogauge.models.loading.onnx_runtime import OnnxRuntime
from neurogauge.models.tracing.intercept import Call, Interceptor, Network
from neurogauge.models.tracing.operations import STEPS, tensors_in


def hash_computation(network: Network, inputs: Inputs, places: bool = False) -> str:
    """Of every call of one pass: the operation, where its operands come from, and its constants.

    A model takes the same path for every input, so this and the weights decide its outputs. No
    computed value enters it, so it is the same on any processor. With `places`, the module
    and the line of each step count too.
    """
    recorder = _Recorder(network, inputs, places)
    recorder.note("return", recorder.run(lambda: inputs.given_to(network.net)))
    return recorder.digest.hexdigest()[:16]


def hash_black_box(net: nn.Module) -> str:
    """Of all that a file or TorchScript computes. Nothing shows that any other black box is what it
    was, so its hash is new each time.
    """
    if isinstance(net, OnnxRuntime):
        return net.identity
    if isinstance(net, torch.jit.ScriptModule):
        with suppress(RuntimeError):  # It calls Python.
            return hash_script(net)
    return token_hex(8)


def hash_sources(network: Network, *functions: object) -> str:
    """Of the files that define the modules and `functions`. They may hold work outside torch."""
    digest = hashlib.sha256()
    inner = (one.func if isinstance(one, partial) else one for one in functions if one is not None)
    own: list[Any] = [one if inspect.isroutine(one) else type(one) for one in inner]
    for kind in dict.fromkeys([*map(type, network.modules.values()), *own]):
        if not str(kind.__module__).startswith("torch."):
            with suppress(OSError, TypeError):  # A class of a notebook has no file.
                digest.update(Path(inspect.getfile(kind)).read_bytes())
    return digest.hexdigest()[:16]


class _Recorder(Interceptor):
    def __init__(self, network: Network, inputs: Inputs, places: bool) -> None:
        super().__init__(network)
        self.digest, self._count, self._places = hashlib.sha256(), 0, places
        self._names = WeakIdKeyDictionary()
        for tensor in chain([inputs.x], inputs.side.values(), network.net.parameters()):
            self._name(tensor)

    def call(self, call: Call) -> Any:
        result = call.function(*call.args, **call.kwargs)
        made = list(tensors_in(result))
        if made or call.operation == "setitem":  # The others only ask, as `size` does.
            self.note(call.operation, call.args, sorted(call.kwargs.items()))
        if self._places and call.operation in STEPS:
            self.note(self.place(call.operation))
        for tensor in made:
            self._name(tensor)
        return result

    def note(self, *parts: Any) -> None:
        self.digest.update(" ".join(self._spell(parts)).encode())

    def _name(self, tensor: Tensor) -> None:
        self._names[tensor], self._count = self._count, self._count + 1

    def _spell(self, value: Any) -> Iterator[str]:
        if isinstance(value, Tensor):
            yield f"#{self._names[value]}" if value in self._names else hash_tensors([value])
        elif isinstance(value, tuple | list | dict):
            for member in value.items() if isinstance(value, dict) else value:
                yield from self._spell(member)
        elif isinstance(value, int | float | str | slice | torch.dtype | None):
            yield repr(value)
        elif hasattr(value, "tobytes"):  # NumPy's arrays and numbers.
            yield hashlib.sha256(value.tobytes()).hexdigest()
