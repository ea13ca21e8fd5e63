"""Tell whether a network is quantised, and to which type, in each of torch's ways of doing that."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn

from neurogauge.models.tracing.operations import tensors_in

_LIBRARIES = ("quantized_decomposed", "torchao")  # Of the operators in an exported graph.
_NAMES = {"qint8": "int8", "quint8": "int8", "uint8": "int8", "quint4x2": "int4"}


def is_wrapped(tensor: Tensor) -> bool:
    """As torchao's weights are, which hold integers, scales and zero points."""
    return hasattr(tensor, "__tensor_flatten__")


def plain_tensors(tensor: Tensor) -> Iterator[Tensor]:
    if not is_wrapped(tensor):
        yield tensor
        return
    for name in tensor.__tensor_flatten__()[0]:  # type: ignore[attr-defined]
        yield from plain_tensors(getattr(tensor, name))


def packed_weights(net: nn.Module) -> list[Tensor]:
    """Those of `torch.ao`'s modules, which are neither parameters nor buffers."""
    if not any(map(_is_packed, net.modules())):
        return []
    held = list(net.state_dict().values())
    # A recurrent layer's are objects, whose state is a nest of tuples and further objects.
    return list(_unpacked(held))


def _unpacked(value: Any) -> Iterator[Tensor]:
    if isinstance(value, torch.ScriptObject):
        yield from _unpacked(value.__getstate__())
    elif isinstance(value, tuple | list):
        for member in value:
            yield from _unpacked(member)
    else:
        yield from tensors_in(value)


def quantised_type(net: nn.Module) -> str:
    """The type that most of its quantised weights have, or nothing for a float model."""
    held = [t for t in packed_weights(net) if t.is_quantized]
    for weight in filter(is_wrapped, net.parameters()):
        held += [t for t in plain_tensors(weight) if t.element_size() == 1]
    if any(map(_has_quantised_graph, net.modules())):
        held += [t for t in net.buffers() if t.ndim > 1 and t.element_size() == 1]
    sizes = Counter[str]()
    for tensor in held:
        name = str(tensor.dtype).removeprefix("torch.")
        sizes[_NAMES.get(name, name)] += tensor.numel()
    if sizes:
        return sizes.most_common(1)[0][0]
    packed = [getattr(m, "dtype", None) for m in net.modules() if _is_packed(m)]
    return "float16" if torch.float16 in packed else "int8" if rounds_activations(net) else ""


def rounds_activations(net: nn.Module) -> bool:
    """Then no gradient passes. It does where torchao has quantised the weights alone."""
    return any(_is_packed(m) or _has_quantised_graph(m) for m in net.modules()) or any(
        getattr(weight, "act_quant_kwargs", None) or "Activation" in type(weight).__name__
        for weight in net.parameters()
    )


def _is_packed(module: nn.Module) -> bool:
    script = isinstance(module, torch.jit.ScriptModule)
    origin = module._c.qualified_name if script else type(module).__module__  # type: ignore[union-attr]
    return ".quantized." in str(origin) and ".reference" not in str(origin)


def _has_quantised_graph(module: nn.Module) -> bool:
    if isinstance(module, torch.jit.ScriptModule):  # Once frozen, it has no modules to tell by.
        return "ops.quantized." in getattr(module, "code", "")
    nodes = module.graph.nodes if isinstance(module, fx.GraphModule) else ()
    return any(getattr(node.target, "namespace", "") in _LIBRARIES for node in nodes)
