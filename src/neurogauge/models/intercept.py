"""See every torch call that a model makes, and the module that makes it."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from neurogauge.models.operations import operation_name, tensors_in

_TORCH = str(Path(torch.__file__).parent / "_")[:-1]


class Place(NamedTuple):
    """Where in a model an operation is called."""

    module: str
    operation: str
    file: str
    line: int

    def __str__(self) -> str:
        module = f" in {self.module}" if self.module else ""
        code = f" ({Path(self.file).name}:{self.line})" if self.file else ""
        return f"{self.operation}{module}{code}"


class Call(NamedTuple):
    operation: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def tensors(self) -> list[Tensor]:
        return list(tensors_in((self.args, self.kwargs)))

    def argument(self, position: int, *names: str) -> Any:
        if position < len(self.args):
            return self.args[position]
        return next((self.kwargs[name] for name in names if name in self.kwargs), None)


class Interceptor(TorchFunctionMode):
    """Subclasses make each call themselves, in `call`.

    A function mode sees functional and in-place operations, which module hooks miss. The
    hooks here only keep track of the module that is running.
    """

    def __init__(self) -> None:
        super().__init__()
        self._modules = [""]
        self._thread = threading.get_ident()

    def call(self, call: Call) -> Any:
        raise NotImplementedError

    def left(self, path: str, module: nn.Module, output: Any) -> None:
        """A module has returned."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return self.call(Call(operation_name(func), func, args, kwargs or {}))

    @property
    def module(self) -> str:
        return self._modules[-1]

    def place(self, operation: str) -> Place:
        """The running module, and the innermost line of the model's own code."""
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code.co_name != "__torch_function__":
            frame = frame.f_back
        while frame is not None and (
            frame.f_code.co_name == "__torch_function__"
            or frame.f_code.co_filename.startswith(_TORCH)
        ):
            frame = frame.f_back
        if frame is None or frame.f_globals.get("__name__") == __name__:
            return Place(self.module, operation, "", 0)  # The model is all torch's own modules.
        return Place(self.module, operation, frame.f_code.co_filename, frame.f_lineno)

    def run(self, net: nn.Module, x: Tensor) -> Any:
        with self._hooks(net), self:
            return net(x)

    @contextmanager
    def _hooks(self, net: nn.Module) -> Iterator[None]:
        with ExitStack() as handles:
            for path, module in net.named_modules():
                enter, leave = partial(self._enter, path), partial(self._leave, path)
                handles.enter_context(module.register_forward_pre_hook(enter, prepend=True))
                handles.enter_context(module.register_forward_hook(leave, always_call=True))
            yield

    def _enter(self, path: str, module: nn.Module, args: Any) -> None:
        if threading.get_ident() == self._thread:
            self._modules.append(path)

    def _leave(self, path: str, module: nn.Module, args: Any, output: Any) -> None:
        if threading.get_ident() == self._thread:
            self._modules.pop()
            self.left(path, module, output)
