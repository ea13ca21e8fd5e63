"""The state that a network is held in during a pass, and that is undone after it."""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
import torch.utils.checkpoint
from torch import nn

from neurogauge.models.tracing.intercept import Network

_lock = threading.RLock()
_users: dict[Hashable, int] = {}  # For each change that is in force, the passes that rely on it.
_undoing: dict[Hashable, ExitStack] = {}


@contextmanager
def evaluating(network: Network, device: torch.device) -> Iterator[None]:
    """Evaluation mode and `plain_kernels`. Modes and buffers are as they were afterwards."""
    with ExitStack() as undo:
        with _lock:
            for key, module in network.by_id.items():
                if (
                    getattr(module, "training", False)
                    or key in network.with_buffers
                    or key in _users
                ):
                    undo.enter_context(_shared(key, partial(_unchanged, module)))
        undo.enter_context(plain_kernels(network, device))
        yield


@contextmanager
def plain_kernels(network: Network, device: torch.device) -> Iterator[None]:
    """Make a pass observable and differentiable, and keep it in full float32."""
    with ExitStack() as undo:
        undo.enter_context(full_precision(device))
        undo.enter_context(_shared("checkpointing", _without_checkpointing))
        if device.type == "cuda" and network.recurrent and torch.is_grad_enabled():
            # cuDNN has no backward pass for a recurrent layer in evaluation mode.
            off = partial(_replaced, torch.backends.cudnn, "enabled", False)
            undo.enter_context(_shared("cudnn", off))
        if "torch._dynamo" in sys.modules:  # Only then can a part of the model be compiled.
            undo.enter_context(_shared("eager", partial(torch.compiler.set_stance, "force_eager")))
        yield


def full_precision(device: torch.device) -> AbstractContextManager[None]:
    """No TF32, which rounds far beyond the profile's margin, and no kernel that adds at random.

    A backward pass reads these settings when it runs, so it needs this too.
    """
    return _shared("precision", _exact_cuda) if device.type == "cuda" else nullcontext()


@contextmanager
def _shared(key: Hashable, change: Callable[[], AbstractContextManager[Any]]) -> Iterator[None]:
    """Threads may overlap, so the first to come makes the change and the last to go undoes it."""
    with _lock:
        if key not in _users:
            undo = ExitStack()
            undo.enter_context(change())
            _users[key], _undoing[key] = 0, undo
        _users[key] += 1
    try:
        yield
    finally:
        with _lock:
            _users[key] -= 1
            if not _users[key]:
                del _users[key]
                _undoing.pop(key).close()


@contextmanager
def _unchanged(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, on copies of the buffers: some modules write to theirs in any mode."""
    training, buffers, attributes = module.training, dict(module._buffers), dict(vars(module))
    guarded = Network.may_write(module)
    # The flag is set directly, since an overridden `train` may do more than can be undone.
    module.training = False
    if guarded:
        module._buffers.update({n: t.clone() for n, t in buffers.items() if t is not None})
    try:
        yield
    finally:
        if guarded:
            # A cache is often a buffer together with a plain attribute that describes it.
            for own, before in ((module._buffers, buffers), (vars(module), attributes)):
                own.update(before)
                for name in own.keys() - before.keys():
                    del own[name]
        module.training = training


class _DirectCall:
    @staticmethod
    def apply(function: Callable[..., Any], _keeps_random_state: bool, *arguments: Any) -> Any:
        return function(*arguments)


@contextmanager
def _without_checkpointing() -> Iterator[None]:
    """Gradient checkpointing runs a block again during the backward pass, when the model is back
    in its own mode, and its reentrant form hides the block from autograd. Torch has no switch.
    """
    with (
        _replaced(torch.utils.checkpoint, "CheckpointFunction", _DirectCall),
        _replaced(torch.utils.checkpoint, "_checkpoint_hook", nullcontext),
    ):
        yield


@contextmanager
def _exact_cuda() -> Iterator[None]:
    backends: Any = torch.backends
    cudnn, matmul = backends.cudnn, backends.cuda.matmul
    with ExitStack() as undo:
        for backend in (cudnn.conv, cudnn.rnn):
            undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        # `cudnn.flags` raises unless this older switch agrees with the newer ones.
        undo.callback(setattr, cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32")
        cudnn.allow_tf32 = False
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
        if matmul.fp32_precision == "tf32":
            undo.enter_context(_replaced(matmul, "fp32_precision", "ieee"))
        undo.enter_context(_replaced(cudnn, "deterministic", True))
        yield


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    usual = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, usual)
