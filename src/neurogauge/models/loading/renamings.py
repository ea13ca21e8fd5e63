"""transformers saves some weights under older names than they have in the model."""

import sys
from importlib import import_module

from torch import Tensor, nn

TIMM_PREFIX = "timm_model."  # Of a timm model inside transformers. Its files go without.


def in_own_names(net: nn.Module, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """A file's tensors, named as `net` names them. Any prefix that they have is kept."""
    library = sys.modules.get("transformers.modeling_utils")
    if library is None or not isinstance(net, library.PreTrainedModel):
        return stored
    state = net.state_dict(keep_vars=True)
    as_saved = import_module("transformers.core_model_loading").revert_weight_conversion(net, state)
    own = {id(tensor): name for name, tensor in state.items()}
    names = {saved: own[id(tensor)] for saved, tensor in as_saved.items() if id(tensor) in own}
    names |= {name.removeprefix(TIMM_PREFIX): name for name in state}
    names |= {name: name for name in state}

    def renamed(name: str) -> str:
        starts = (0, *(n + 1 for n, char in enumerate(name) if char == "."))
        return next((name[:n] + names[name[n:]] for n in starts if name[n:] in names), name)

    return {renamed(name): tensor for name, tensor in stored.items()}
