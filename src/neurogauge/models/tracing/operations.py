"""Torch's many spellings of each operation, and the kind of layer that each makes."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from torch import Tensor

ACTIVATION, POOLING, RECURRENT, ATTENTION = "activation", "pooling", "recurrent", "attention"
CONVOLUTION, LINEAR, NORMALISATION, RESIDUAL = "convolution", "linear", "normalisation", "residual"
OUTPUT, SOFTMAX, FEATURES = "output", "softmax", "features"


def _each(names: str) -> frozenset[str]:
    """Split on spaces, and expand `#` to 1d, 2d and 3d."""
    return frozenset(name.replace("#", f"{n}d") for name in names.split() for n in (1, 2, 3))


KINDS = {
    name: kind
    for kind, names in {
        ACTIVATION: "relu relu6 hardtanh leaky_relu prelu rrelu elu selu celu gelu silu mish glu "
        "hardswish hardsigmoid sigmoid logsigmoid tanh softplus softsign threshold "
        "tanhshrink softshrink hardshrink",
        POOLING: "max_pool# avg_pool# lp_pool# adaptive_max_pool# adaptive_avg_pool# "
        "fractional_max_pool#",
        RECURRENT: "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell",
        ATTENTION: "attention",
        CONVOLUTION: "conv# conv_transpose# convolution",
        LINEAR: "linear bilinear addmm",
        NORMALISATION: "batch_norm instance_norm group_norm layer_norm rms_norm "
        "local_response_norm",
    }.items()
    for name in _each(names)
}

REDUCTIONS = _each("mean nanmean sum amax max")
PRODUCTS = _each("matmul mm bmm")
CLAMPS = _each("clamp clamp_min")
SOFTMAXES = _each("softmax log_softmax")
# Calls that may make a layer, depending on their arguments. Every pass counts these.
STEPS = frozenset(KINDS) | REDUCTIONS | PRODUCTS | CLAMPS | SOFTMAXES | _each("add div mul")

# What follows one of these is of other parts of the image for every input.
SELECTIONS = _each(
    "nms topk nonzero argwhere masked_select sort argsort unique roi_align roi_pool ps_roi_align"
)

RESHAPES = _each("view reshape flatten unflatten squeeze unsqueeze view_as reshape_as")
PERMUTES = _each("permute transpose t T mT movedim moveaxis swapaxes swapdims")
CASTS = _each("contiguous clone detach to type type_as float double half bfloat16 cpu cuda")
CASTS |= _each("quantize_per_tensor dequantize")
# The result of these depends on the first argument's values alone, or on no values at all.
FIRST_ONLY = RESHAPES | CASTS | _each("expand_as")
FACTORIES = _each(
    "zeros_like ones_like empty_like full_like new_zeros new_ones new_empty new_full new_tensor"
)

_QUANTISED = "torch._ops.quantized"
_SYNONYMS = {
    "iadd": "add",
    "radd": "add",
    "imul": "mul",
    "rmul": "mul",
    "multiply": "mul",
    "truediv": "div",
    "itruediv": "div",
    "true_divide": "div",
    "divide": "div",
    "clip": "clamp",
    "log_sigmoid": "logsigmoid",
    "special_expit": "sigmoid",
    "special_softmax": "softmax",
    "special_log_softmax": "log_softmax",
    "native_batch_norm_legit_no_training": "batch_norm",
    "native_layer_norm": "layer_norm",
    "native_group_norm": "group_norm",
    "multi_head_attention_forward": "attention",
    **dict.fromkeys(_each("batch_norm#"), "batch_norm"),
    **{f"quantized_{name}": name for name in ("lstm", "gru", "lstm_cell", "gru_cell")},
}


def operation_name(function: Any) -> str:
    """`F.relu`, `torch.relu`, `Tensor.relu_` and `aten.relu.default` are all `relu`."""
    name = getattr(function, "__name__", "")
    if name == "__get__":  # A property, such as `.mT`.
        name = getattr(function.__self__, "__name__", "")
    elif getattr(function, "__module__", None) == _QUANTISED:
        return _fused(name)[1]
    return _normalised(name)


def first_operation(function: Any) -> str:
    """A quantised call may be two operations, as `conv2d_relu` is. Its name is the second's."""
    if getattr(function, "__module__", None) == _QUANTISED:
        return _fused(function.__name__)[0]
    return operation_name(function)


@cache
def _fused(name: str) -> tuple[str, str]:
    name = name.partition(".")[0].removesuffix("_fp16").removesuffix("_dynamic")
    for last in ("leaky_relu", "relu", "tanh", "add"):
        if name != "leaky_relu" and name.endswith(f"_{last}"):
            return _normalised(name.removesuffix(f"_{last}").removesuffix("_add")), last
    return _normalised(name), _normalised(name)


def holds_numbers(tensor: Tensor) -> bool:
    """Floats, or the integers that stand for them in a quantised model."""
    return tensor.is_floating_point() or tensor.is_quantized


@cache
def _normalised(name: str) -> str:
    name = name.partition(".")[0].strip("_").removesuffix("_with_indices")
    return _SYNONYMS.get(name, name)


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(member)
