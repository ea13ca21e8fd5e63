"""Programs saved by `torch.export`, made to take any batch on any device."""

import warnings
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, fx, nn

from neurogauge.models.loading.exported import in_batches, regrown, require_match
from neurogauge.models.loading.pt2_archives import read_program
from neurogauge.models.tracing.operations import operation_name, tensors_in
from neurogauge.runtime.errors import InputError, ModelError, reason

_DYNAMIC = "Export it with dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), from two inputs."


def load_pt2(path: Path) -> nn.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            program = read_program(path)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or is not from torch.export.save in a release that this one "
            f"reads ({reason(error)[:160]}). Export it again."
        ) from error
    (wanted,) = program.graph_signature.user_inputs
    example = next(node.meta["val"] for node in program.graph.nodes if node.name == wanted)
    if not isinstance(example, Tensor):
        raise ModelError(f"{path} takes a number. It must take one tensor.")
    if any(map(_is_training, program.graph.nodes)):
        raise ModelError(f"{path} was exported in training mode. Call eval(), and export it again.")
    # The guards would refuse a batch of one, even where the batch is dynamic.
    net: Any = program.module(check_guards=False)
    net.validate_inputs, net.takes_indices = False, not example.is_floating_point()
    _free_device(net)
    single = tuple(size if isinstance(size, int) else size.node.hint for size in example.shape[1:])
    net.input_shape, net.input_channels = single, single[0] if len(single) == 3 else None
    if isinstance(size := example.shape[0], int):
        _free_batch(net, size)
        noise = torch.rand(3, *single, generator=torch.Generator().manual_seed(0))
        _verify(net, program.module(check_guards=False), noise.to(example.dtype), size, path)
    return cast(nn.Module, net)


def _is_training(node: fx.Node) -> bool:
    arguments = getattr(getattr(node.target, "_schema", None), "arguments", ())
    given = dict(zip((argument.name for argument in arguments), node.args, strict=False))
    return given.get("training") is True or (given.get("train") is True and bool(given.get("p")))


def _free_batch(net: fx.GraphModule, size: int) -> None:
    """The size that it was exported at stands in its reshapes and expansions. Take it out."""
    graph = net.graph
    first = next(node for node in graph.nodes if node.op == "placeholder")
    for node in list(graph.nodes):
        name = operation_name(node.target) if node.op == "call_function" else ""
        if name in ("view", "reshape", "unsafe_view", "unflatten"):
            shapes = (tuple(n.meta["val"].shape) for n in (node.args[0], node))
            node.target, node.args = _reshape, (node.args[0], *shapes, size)
        elif name == "expand" and list(node.args[1][:1]) == [size]:
            node.target, node.args = _expand, (node.args[0], first, node.args[1][1:])
    net.recompile()


def _free_device(net: fx.GraphModule) -> None:
    """So does the device that it was exported on. Let the input's stand there."""
    first = next(node for node in net.graph.nodes if node.op == "placeholder")
    with net.graph.inserting_after(first):
        device = net.graph.call_function(getattr, (first, "device"))

    def freed(argument: Any) -> Any:
        return device if isinstance(argument, torch.device) else argument

    for node in net.graph.nodes:
        node.args, node.kwargs = (fx.node.map_aggregate(a, freed) for a in (node.args, node.kwargs))
    net.recompile()


def _reshape(x: Tensor, source: tuple[int, ...], target: tuple[int, ...], size: int) -> Tensor:
    return x.reshape(regrown(x.shape, source, target, size))


def _expand(x: Tensor, batch: Tensor, rest: list[int]) -> Tensor:
    return x.expand(len(batch), *rest)


def _verify(net: nn.Module, fixed: nn.Module, x: Tensor, size: int, path: Path) -> None:
    cause = f"{path} was exported for batches of {size}, and at other sizes"
    with torch.no_grad():
        theirs = in_batches(lambda part: list(tensors_in(fixed(part))), x, size)
        try:
            ours = list(tensors_in(net(x)))
        except RuntimeError as error:
            raise ModelError(f"{cause} fails with {reason(error)}. {_DYNAMIC}") from error
    require_match(ours, theirs, f"{cause} its outputs differ", _DYNAMIC)
