"""How many classes a file of weights was trained for, in a model with heads of any kind."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from neurogauge.models.loading.checkpoints import Checkpoint
from neurogauge.models.loading.renamings import in_own_names


def classes_in(own: Checkpoint, make: Callable[[int], nn.Module], published: int) -> int:
    """`make` builds the model for a number of classes.

    The first weight that grows with that number tells it, whether it has a row for each class, one
    more for "no object", or one for each class and anchor.
    """
    with torch.device("meta"):
        usual, wider = make(published), make(published + 1).state_dict()
    own = replace(own, tensors=in_own_names(usual, own.tensors))
    for name, weight in usual.state_dict().items():
        stored = own.find(name) if weight.shape[:1] != wider[name].shape[:1] else None
        if stored is not None:
            rows_for_each = len(wider[name]) - len(weight)
            return max(1, published + (len(stored) - len(weight)) // rows_for_each)
    return published
