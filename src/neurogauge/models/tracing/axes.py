"""Follow the channel axis from an operation's input to its result."""

import math

import torch
from torch import Tensor

from neurogauge.models.tracing import operations as ops
from neurogauge.models.tracing.intercept import Call

_LAST_AXIS_KINDS = (ops.LINEAR, ops.RECURRENT, ops.ATTENTION)
_LAST_AXIS = ops.PRODUCTS | {"embedding", "scaled_dot_product_attention"}
_FIRST_AXIS = {"batch_norm", "instance_norm", "group_norm", "unfold", "pixel_shuffle"}
_SHRINKING = ops.REDUCTIONS | {"amin", "min", "logsumexp", "median", "prod", "std", "var"}


def usual_axis(rank: int) -> int:
    """The channel axis of a tensor whose history does not tell."""
    return 1 if rank > 3 else rank - 1


def set_by(call: Call, result: Tensor) -> int | None:
    """The channel axis, for an operation that fixes one whatever its input."""
    kind = ops.KINDS.get(ops.first_operation(call.function))
    if kind in _LAST_AXIS_KINDS or call.operation in _LAST_AXIS:
        return result.ndim - 1
    if kind == ops.CONVOLUTION:
        return result.ndim - call.tensors[1].ndim + 1 if call.tensors[1:] else 1
    if call.operation in _FIRST_AXIS and "Tensor" not in getattr(call.function, "__qualname__", ""):
        return 1
    if call.operation in {"layer_norm", "rms_norm"}:
        shape = call.argument(1, "normalized_shape")
        return result.ndim - 1 if isinstance(shape, int) or len(shape) == 1 else None
    return None


def reduced_axes(call: Call, rank: int) -> set[int]:
    axes = call.argument(1, "dim", "axis")
    if isinstance(axes, Tensor):  # max(a, b) is no reduction.
        return set()
    if isinstance(axes, int):
        axes = [axes]
    return {axis % rank for axis in axes} if axes and rank else set(range(rank))


def carried(
    call: Call, before: tuple[int, ...], source: Tensor, axis: int, result: Tensor
) -> int | None:
    """Where `axis` of `source`, whose shape was `before` the call, lies in `result`."""
    after = tuple(result.shape)
    if call.operation in ops.PERMUTES:
        return _permuted(call, len(before), axis)
    if call.operation in ops.RESHAPES:
        return _reshaped(before, axis, after)
    if len(after) == len(before):
        return axis
    if call.operation in _SHRINKING:
        gone = reduced_axes(call, len(before))
        return None if axis in gone else axis - sum(other < axis for other in gone)
    if call.operation == "stack":
        return axis + ((call.argument(1, "dim", "axis") or 0) % len(after) <= axis)
    if result._is_view() and before[axis] > 1:  # Indexing keeps the stride of what it keeps.
        kept = [n for n, size in enumerate(after) if size > 1]
        return next((n for n in kept if result.stride(n) == source.stride(axis)), None)
    broadcast = axis + len(after) - len(before)
    if len(after) > len(before) and after[broadcast] == before[axis]:
        return broadcast
    return after.index(before[axis], 1) if after[1:].count(before[axis]) == 1 else None


def _permuted(call: Call, rank: int, axis: int) -> int:
    """Make the same call on an empty stand-in, whose axes can be told apart by size."""
    stand_in = torch.empty([2 + (n == axis) for n in range(rank)], device="meta")
    kwargs = {key: value for key, value in call.kwargs.items() if key != "input"}
    return list(call.function(stand_in, *call.args[1:], **kwargs).shape).index(3)


def _reshaped(before: tuple[int, ...], axis: int, after: tuple[int, ...]) -> int | None:
    """A reshape keeps the elements' order, and so the distance from one channel to the next."""
    step = math.prod(before[axis + 1 :])
    for n, size in enumerate(after):
        if size == before[axis] and math.prod(after[n + 1 :]) == step:
            return n
    return next((n for n in reversed(range(len(after))) if math.prod(after[n:]) > step), None)
