"""See every torch call that a model makes, and the module that makes it."""

import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from neurogauge.models.loading import zoo
from neurogauge.models.tracing.operations import operation_name, tensors_in

_TORCH = str(Path(torch.__file__).parent / "_")[:-1]
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_OURS = str(Path(__file__).parents[2] / "_")[:-1]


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

    @property
    def operand(self) -> int:
        """Which of `tensors` the operation acts on. In `addmm` the bias comes first."""
        return int(self.operation == "addmm")

    def argument(self, position: int, *names: str) -> Any:
        if position < len(self.args):
            return self.args[position]
        return next((self.kwargs[name] for name in names if name in self.kwargs), None)


class Network:
    """A module with its parts listed once, since walking them on every pass is slow."""

    def __init__(self, net: nn.Module) -> None:
        self.net = net
        self.modules = dict(net.named_modules())
        self.paths = {id(module): path for path, module in self.modules.items()}
        self.by_id = {id(module): module for module in self.modules.values()}
        self.with_buffers = {key for key, module in self.by_id.items() if self.may_write(module)}
        self.recurrent = any(isinstance(module, nn.RNNBase) for module in self.by_id.values())
        self.kinds: dict[int, tuple[bool, bool]] = {}  # By the id of a function's code.
        self._kept: list[CodeType] = []  # So that no id is used again.

    @staticmethod
    def may_write(module: nn.Module) -> bool:
        """Whether a module has buffers that it could change in evaluation mode."""
        if isinstance(module, torch.jit.ScriptModule):  # Whose buffers cannot be swapped.
            return False
        held = [*module._buffers.values(), *module._parameters.values()]
        unfinished = any(t is not None and nn.parameter.is_lazy(t) for t in held)
        return bool(module._buffers) and type(module) not in _BATCH_NORMS and not unfinished

    def learn(self, code: CodeType) -> tuple[bool, bool]:
        """Whether a function could be a module's method, and whether it is the model's own."""
        passing = code.co_name == "__torch_function__"
        is_method = not passing and code.co_varnames[: min(1, code.co_argcount)] == ("self",)
        is_users = not passing and not code.co_filename.startswith((_TORCH, _OURS))
        is_users |= code.co_filename == zoo.__file__
        self._kept.append(code)
        return self.kinds.setdefault(id(code), (is_method, is_users))


class Interceptor(TorchFunctionMode):
    """Sees functional and in-place operations too, which module hooks miss.

    Subclasses make each call themselves, in `call`.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def call(self, call: Call) -> Any:
        raise NotImplementedError

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return self.call(Call(operation_name(func), func, args, kwargs or {}))

    def run(self, forward: Callable[[], Any]) -> Any:
        with self:
            return forward()

    def place(self, operation: str) -> Place:
        """The innermost module on the stack, and the innermost line that is not torch's or ours.

        Reading the stack costs a fraction of what a pair of hooks on every module does.
        """
        frame: FrameType | None = sys._getframe(2)  # Past `call`.
        module, file, line = None, "", 0
        while frame is not None and frame.f_code is not Interceptor.run.__code__:
            code = frame.f_code
            is_method, is_users = self.network.kinds.get(id(code)) or self.network.learn(code)
            if module is None and is_method:
                module = self.network.paths.get(id(frame.f_locals.get("self")))
            if is_users and not file:
                file, line = code.co_filename, frame.f_lineno
            if module is not None and file:
                break
            frame = frame.f_back
        return Place(module or "", operation, file, line)
