"""Hashes that tell one model, transform or data set from another."""

import functools
import hashlib
import inspect
import re
from collections.abc import Iterable
from itertools import chain

import torch
from torch import Tensor, nn

from neurogauge.models.tracing.operations import tensors_in


def hash_tensors(tensors: Iterable[Tensor], text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for tensor in tensors:
        plain = tensor.dequantize() if tensor.is_quantized else tensor.detach()
        dense = plain.to_dense().cpu().contiguous()
        digest.update(f"{dense.dtype}{tuple(dense.shape)}".encode())
        digest.update(dense.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def hash_weights(net: nn.Module) -> str:
    named = chain(net.named_parameters(), net.named_buffers())
    # BatchNorm's count of steps affects no output, and some checkpoints lack it.
    return hash_tensors(t for name, t in named if not name.endswith("num_batches_tracked"))


def hash_packed_weights(net: nn.Module) -> str:
    """A quantised module keeps its weights packed, and they are neither parameters nor buffers."""
    return hash_tensors(tensors_in(list(net.state_dict().values())))


def describe_code(thing: object, with_state: bool = True) -> str:
    """The name of a function, a class or an object, and a hash of its code and settings."""
    name = getattr(thing, "__name__", type(thing).__name__)
    if isinstance(thing, type) or not with_state:
        text = _source(
            thing if isinstance(thing, type) or inspect.isroutine(thing) else type(thing)
        )
    else:
        text = _definition(thing)
    return f"{name} ({hash_tensors([], text)[:8]})"


def _definition(thing: object, depth: int = 3) -> str:
    parts: list[object] = []
    if isinstance(thing, functools.partial):
        text, parts = "partial", [thing.func, *thing.args, *sorted(thing.keywords.items())]
    elif inspect.isfunction(thing):
        text = _source(thing)
        parts = [*(thing.__defaults__ or ()), *inspect.getclosurevars(thing).nonlocals.values()]
    elif type(thing).__repr__ is object.__repr__:
        text, parts = _source(type(thing)), sorted(getattr(thing, "__dict__", {}).items())
    else:
        text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(thing))
    return "".join([text, *(_definition(part, depth - 1) for part in parts if depth)])


def _source(thing: type | object) -> str:
    try:
        return inspect.getsource(thing).strip()  # type: ignore[arg-type]
    except (OSError, TypeError):
        return str(getattr(thing, "__qualname__", ""))


def hash_image(image: Tensor, white: int = 255) -> str:
    """Of one image's whole grey levels. The prefix keeps a spreadsheet from reading a number."""
    levels = (white * image.float()).round()
    return f"sha-{hash_tensors([levels.byte() if white == 255 else levels.int()])}"
