"""Match a checkpoint's tensors to a module's."""

import re
from collections import Counter

import torch
from torch import Tensor, nn

from neurogauge.models.loading.checkpoints import Checkpoint, pickled_model_error
from neurogauge.models.loading.renamings import in_own_names
from neurogauge.models.loading.unused import unused_in_evaluation
from neurogauge.models.quantisation import is_wrapped
from neurogauge.models.tracing.operations import holds_numbers
from neurogauge.runtime.errors import InputError, listing, warn

# The usual names of what is saved with a model, and only serves its training.
_TRAINING = re.compile(
    r"(?<![a-z])(aux|loss|criterion|metric|ema(?![a-z])|teacher|optim|scheduler)|num_batches_tracked"
)


def load_weights(
    net: nn.Module, checkpoint: Checkpoint, key: str | None, any_head: bool = False
) -> bool:
    """Fill every weight of `net` from the file, under whatever common prefix they have there.

    With `any_head`, the file decides the number of classes. Returns whether that changed.
    """
    file = checkpoint.path
    stored = {name.replace("_orig_mod.", ""): t for name, t in checkpoint.tensors.items()}
    stored = in_own_names(net, stored)
    state = net.state_dict(keep_vars=True)
    own = {name: tensor for name, tensor in state.items() if isinstance(tensor, Tensor)}
    prefix = _prefix(own, stored, key, str(file))
    found = {name: stored[prefix + name] for name in own if prefix + name in stored}

    if resized := any_head and _resize_heads(net, found):
        own |= {name: weight for name, weight in net.named_parameters() if name in own}

    tied = {id(own[name]) for name in found}  # A file may hold a shared weight only once.
    missing = [
        name
        for name, tensor in own.items()
        if id(tensor) not in tied and not name.endswith("num_batches_tracked")
    ]
    states = {name: checkpoint.states.get(prefix + name) for name in state if name not in own}
    lost = [n for n in states if prefix + n not in checkpoint.states and state[n] is not None]
    misshapen = [
        f"{name} is {tuple(tensor.shape)} in the file but {tuple(own[name].shape)} in the model"
        for name, tensor in found.items()
        if not nn.parameter.is_lazy(own[name]) and tensor.shape != own[name].shape
    ]
    ignored = [
        name for name in stored if not name.startswith(prefix) or name[len(prefix) :] not in found
    ]
    if checkpoint.models and not found:
        raise pickled_model_error(checkpoint)
    if lost or misshapen or (missing and not (found and unused_in_evaluation(net, missing))):
        missing += lost
        faults = [f"it lacks {listing(missing)}"] if missing else []
        spare = f" It also holds {listing(ignored, 4)}." if ignored and missing else ""
        raise InputError(
            f"{file} does not fit the model: {'; '.join(faults + misshapen[:4])}.{spare} "
            "Check that --model is the architecture that these weights were trained in."
            + _advice_on_absent_parts(missing, found)
        )
    beside = {name[len(prefix) :]: stored[name] for name in ignored if name.startswith(prefix)}
    if needed := [name for name, t in beside.items() if not _is_spare(net, name, t, found, beside)]:
        raise InputError(
            f"{file} does not fit the model, which has no place for {listing(needed, 4)}. Check "
            "that --model is the architecture that these weights were trained in. If only "
            "training uses them, save the weights without them."
        )
    # Zeros, where the file has nothing, so that the model's fingerprint does not rest on a seed.
    state.update(found | states | {name: torch.zeros_like(own[name]) for name in missing})
    net.load_state_dict(state, strict=False, assign=any(map(is_wrapped, found.values())))
    if missing:
        warn(f"{file} lacks {listing(missing, 4)}, which evaluation does not use.")
    ignored += [f"a pickled model at {route}" for route in checkpoint.models]
    if ignored:
        under = f" from under '{prefix.rstrip('.')}'" if prefix else ""
        warn(f"Loaded {file}{under}, and ignored {listing(ignored, 4)}.")
    return resized


def _is_spare(
    net: nn.Module, name: str, tensor: Tensor, found: dict[str, Tensor], beside: dict[str, Tensor]
) -> bool:
    """Whether the model does without a tensor of its file. ResNet-18 would take ResNet-34's."""
    patterns = getattr(net, "_keys_to_ignore_on_load_unexpected", None) or ()  # Of transformers.
    if not holds_numbers(tensor) or _TRAINING.search(name.lower()):
        return True
    if any(re.search(pattern, name) for pattern in patterns):
        return True
    start, _, rest = name.partition(".")
    if rest in found and all(f"{start}.{one}" in beside for one in found):  # A second set.
        return True
    owner: object = net
    *modules, last = name.split(".")
    for part in modules:
        if (owner := getattr(owner, part, False)) is None or isinstance(owner, nn.Identity):
            return True  # The model was built without that part, as one for embeddings is.
    own = getattr(owner, last, None)  # A constant that the model now makes itself.
    return isinstance(own, Tensor) and own.shape == tensor.shape and own.allclose(tensor.to(own))


def _advice_on_absent_parts(missing: list[str], found: dict[str, Tensor]) -> str:
    present = {name.partition(".")[0] for name in found}
    absent = sorted({name.partition(".")[0] for name in missing} - present)
    if not found or not absent:
        return ""
    return f" If only training uses {listing(absent)}, build the model without that."


def _resize_heads(net: nn.Module, found: dict[str, Tensor]) -> bool:
    """A head is any layer as wide as the last one. Some models have two or three."""
    layers = {n: m for n, m in net.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)}
    classes, resized = len(list(layers.values())[-1].weight), False
    for name, layer in layers.items():
        stored = found.get(f"{name}.weight", layer.weight)
        fits = stored.shape[1:] == layer.weight.shape[1:]
        if fits and len(layer.weight) == classes != len(stored):
            layer.weight = nn.Parameter(layer.weight.new_zeros(stored.shape))
            if layer.bias is not None:
                layer.bias = nn.Parameter(layer.bias.new_zeros(len(stored)))
            width = "out_features" if isinstance(layer, nn.Linear) else "out_channels"
            setattr(layer, width, len(stored))
            resized = True
    return resized


def _prefix(own: dict[str, Tensor], stored: dict[str, Tensor], key: str | None, file: str) -> str:
    """The prefix under which most of the module's names are found."""
    matches = Counter(
        name[:start]
        for name in stored
        for start in (0, *(n + 1 for n, char in enumerate(name) if char == "."))
        if name[start:] in own and not name.endswith("num_batches_tracked")
    )
    if key is not None:
        wanted = f"{key.strip('.')}."
        chosen = {p: count for p, count in matches.items() if p.startswith(wanted)} or {
            p: count for p, count in matches.items() if f".{wanted}" in f".{p}"
        }
        if not chosen:
            offer = listing(f"'{prefix.rstrip('.')}'" for prefix in matches) or "none"
            raise InputError(f"{file} has no weights under '{key}'. Keys that fit: {offer}.")
        matches = Counter(chosen)
    best = [prefix for prefix, count in matches.items() if count == max(matches.values())]
    if len(best) > 1 and "" not in best:
        raise InputError(
            f"{file} holds several sets of weights that fit the model: "
            f"{listing(prefix.rstrip('.') for prefix in best)}. Choose one with --weights-key."
        )
    return min(best, key=len, default="")
