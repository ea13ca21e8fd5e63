"""transformers and torchvision publish some weights under older names than the model's."""

import re
import sys
from collections.abc import Callable
from importlib import import_module

from torch import Tensor, nn

TIMM_PREFIX = "timm_model."  # Of a timm model inside transformers. Its files go without.
# In torchvision's detectors: from a part of the present name, to that part as it was published.
_FORMERLY: dict[str, Callable[[int], str]] = {
    r"(?<=rpn\.head\.conv\.)(0)\.0\.": lambda _: "",
    r"(?<=_blocks\.)(\d)\.0\.": lambda n: f"{n}.",
    r"(?<=mask_head\.)(\d)\.0\.": lambda n: f"mask_fcn{n + 1}.",
    r"(?<=_head\.conv\.)(\d)\.0\.": lambda n: f"{2 * n}.",
}


def in_own_names(net: nn.Module, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """A file's tensors, named as `net` names them. Any prefix that they have is kept."""
    library = sys.modules.get("transformers.modeling_utils")
    if library is not None and isinstance(net, library.PreTrainedModel):
        names = _as_transformers_saves(net)
    elif type(net).__module__.startswith("torchvision.models.detection."):
        names = {_former_name(name): name for name in net.state_dict()}
    else:
        return stored
    names |= {name: name for name in net.state_dict()}

    def renamed(name: str) -> str:
        starts = (0, *(n + 1 for n, char in enumerate(name) if char == "."))
        return next((name[:n] + names[name[n:]] for n in starts if name[n:] in names), name)

    return {renamed(name): tensor for name, tensor in stored.items()}


def _as_transformers_saves(net: nn.Module) -> dict[str, str]:
    state = net.state_dict(keep_vars=True)
    as_saved = import_module("transformers.core_model_loading").revert_weight_conversion(net, state)
    own = {id(tensor): name for name, tensor in state.items()}
    names = {saved: own[id(tensor)] for saved, tensor in as_saved.items() if id(tensor) in own}
    return names | {name.removeprefix(TIMM_PREFIX): name for name in state}


def _former_name(name: str) -> str:
    for pattern, former in _FORMERLY.items():
        if part := re.search(pattern, name):
            return name[: part.start()] + former(int(part[1])) + name[part.end() :]
    return name
