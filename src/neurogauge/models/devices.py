"""Where a model runs, and the state that it is held in while it does."""

import copy
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import nn

from neurogauge.models.intercept import Network
from neurogauge.runtime.errors import InputError, reason
from neurogauge.runtime.memory import require_memory
from neurogauge.runtime.ranks import under_torchrun


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and under_torchrun():
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        probe = torch.zeros(1, dtype=torch.float64, device=name)  # Statistics need float64.
        probe.item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise InputError(
            f"--device {name} cannot be used here ({reason(error)}). Try cpu, cuda or auto."
        ) from error
    return probe.device


def device_of(net: nn.Module) -> torch.device:
    return next((t.device for t in chain(net.parameters(), net.buffers())), torch.device("cpu"))


def dtype_of(net: nn.Module) -> torch.dtype:
    tensors = chain(net.parameters(), net.buffers())
    return next((t.dtype for t in tensors if t.is_floating_point()), torch.float32)


def copied(net: nn.Module) -> nn.Module:
    """Pruning and weight_norm leave computed tensors on a module, which `deepcopy` refuses."""
    held = (value for module in net.modules() for value in vars(module).values())
    memo = {
        id(t): t.detach().clone() for t in held if isinstance(t, torch.Tensor) and not t.is_leaf
    }
    return copy.deepcopy(net, memo)


def on_device(net: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """The model itself, or a copy if it has to change: the user's stays as it is."""
    if device_of(net) == device and dtype_of(net) == dtype:
        return net
    return copied(net).to(device, None if dtype_of(net) == dtype else dtype)


def require_device_memory(needed: int, device: torch.device, what: str, cure: str) -> None:
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None
    require_memory(needed, what, cure, free)


@contextmanager
def evaluating(network: Network, device: torch.device) -> Iterator[None]:
    """Evaluation mode and full float32, with everything put back afterwards."""
    # The flags are set directly, since an overridden `train` may do more than can be undone.
    training = [module for module in network.modules.values() if module.training]
    with ExitStack() as undo:
        for module in training:
            undo.callback(setattr, module, "training", True)
            module.training = False
        undo.enter_context(full_precision(device))
        if "torch._dynamo" in sys.modules:  # Only then can a part of the model be compiled.
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """No TF32, which rounds far beyond the profile's margin."""
    with ExitStack() as undo:
        if device.type == "cuda":
            backends: Any = torch.backends
            for backend in (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul):
                undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = "ieee"
        yield
