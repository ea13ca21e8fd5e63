"""The least and the most that a tensor can hold, whatever the input.

A single output that is bound to lie in [0, 1] is a probability, however the model spells that.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from neurogauge.models.tracing import operations as ops
from neurogauge.models.tracing.intercept import Call

Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)

_FIXED = {
    **dict.fromkeys(("sigmoid", "hardsigmoid", "softmax", "special_ndtr"), (0.0, 1.0)),
    **dict.fromkeys(("logsigmoid", "log_softmax"), (-math.inf, 0.0)),
    **dict.fromkeys(("tanh", "erf", "softsign"), (-1.0, 1.0)),
}
_RISING: dict[str, Callable[[Tensor], Tensor]] = {
    "exp": torch.exp,
    "log": torch.log,
    "log1p": torch.log1p,
    "sqrt": torch.sqrt,
    "relu": torch.relu,
    "softplus": torch.nn.functional.softplus,
}
# These choose among the values of their operands, or average them.
_AMONG = {"cat", "concat", "stack", "maximum", "minimum", "max", "min"}
_WITHIN = (
    ops.FIRST_ONLY
    | ops.PERMUTES
    | {"getitem", "select", "narrow", "index_select", "gather", "unbind", "split", "chunk"}
    | {"mean", "median", "amax", "amin", "dropout", "expand", "data"}
)
_ARITHMETIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "isub": torch.sub,
    "rsub": lambda one, other: other - one,
    "mul": torch.mul,
    "div": torch.div,
    "rtruediv": lambda one, other: other / one,
    "rdiv": lambda one, other: other / one,
}


def bounds_of(call: Call, operands: Sequence[Bounds], result: Tensor) -> Bounds:
    """`operands` are the bounds of `call.tensors`, as they were before the call."""
    name = call.operation
    if name in _FIXED:
        return _FIXED[name]
    if not operands:
        return UNBOUNDED
    if name in _WITHIN or name.endswith(("max_pool2d", "avg_pool2d")):
        return operands[0]
    first = torch.tensor(operands[0], dtype=torch.float64)
    if name in _AMONG:
        return _span(torch.tensor(operands, dtype=torch.float64))
    if name in _RISING:
        return _span(_RISING[name](first))
    if name == "neg":
        return _span(-first)
    if name == "sum":
        return _span(first * call.tensors[0].numel() / max(1, result.numel()))
    if name in ("clamp", "hardtanh"):
        limits = call.argument(1, "min", "min_val"), call.argument(2, "max", "max_val")
        if limits != (None, None) and not any(isinstance(limit, Tensor) for limit in limits):
            return _span(first.clamp(*limits))
    if name == "reciprocal" and not first[0] <= 0 <= first[1]:
        return _span(1 / first)
    if name in _ARITHMETIC and len(call.args) == 2 and not call.kwargs:
        return _combined(name, call.args, operands)
    return UNBOUNDED


def _combined(name: str, arguments: Sequence[Any], operands: Sequence[Bounds]) -> Bounds:
    if not all(isinstance(argument, Tensor | int | float) for argument in arguments):
        return UNBOUNDED
    known = iter(operands)
    one, other = (
        torch.tensor(next(known) if isinstance(given, Tensor) else (given, given)).double()
        for given in arguments
    )
    divisor = other if name == "div" else one
    if name.endswith("div") and divisor[0] <= 0 <= divisor[1]:
        return UNBOUNDED
    return _span(_ARITHMETIC[name](one[:, None], other))


def _span(corners: Tensor) -> Bounds:
    return UNBOUNDED if corners.isnan().any() else (float(corners.min()), float(corners.max()))
