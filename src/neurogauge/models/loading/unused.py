"""Tell whether evaluation needs some of a model's weights, before there are any inputs."""

import math
import warnings
from collections.abc import Iterable
from operator import attrgetter

import torch
from torch import fx, nn

from neurogauge.models.execution.devices import copied


def unused_in_evaluation(net: nn.Module, names: Iterable[str]) -> bool:
    """Whether it is proven that only training reads these weights, as with an auxiliary head.

    They are marked with NaN in a copy, whose symbolic trace must then touch no NaN. A model that
    cannot be traced proves nothing.
    """
    tracer = fx.Tracer()
    tracer.proxy_buffer_attributes = True
    try:
        marked = copied(net).eval()
        state = marked.state_dict()
        for name in names:
            state[name].fill_(math.nan)
        root = nn.Sequential(marked)  # So that optional arguments keep their defaults.
        with warnings.catch_warnings(action="ignore"):
            graph = tracer.trace(root)
        for node in graph.nodes:
            if node.op in ("call_module", "get_attr"):
                part = attrgetter(str(node.target))(root)
                read = part.state_dict().values() if isinstance(part, nn.Module) else [part]
                if any(torch.isnan(tensor).any() for tensor in read):
                    return False
    except Exception:  # Tracing runs the model's own code, on values that it may not expect.
        return False
    return True
