"""Published models that have no classification head, and give one embedding for each input."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# From (inputs, tokens, width), by sentence-transformers' names and in its order. No model sees
# padding, so every token counts.
POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda tokens: tokens[:, 0],
    "max": lambda tokens: tokens.amax(1),
    "mean": lambda tokens: tokens.mean(1),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(1) / tokens.shape[1] ** 0.5,
    "lasttoken": lambda tokens: tokens[:, -1],
}


class Embedder(nn.Module):
    """A bare model of transformers, whose output is of shape (inputs, width).

    Args:
        body: The bare model.
        poolings: Names in `POOLINGS`, whose results are joined.
        own_pooler: Whether the body's own pooled output is taken instead, where it has one.
        after: What the publisher applies to the pooled embedding.
    """

    def __init__(
        self,
        body: nn.Module,
        poolings: Sequence[str],
        own_pooler: bool,
        after: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__()
        self.body, self.after = body, nn.Sequential(*after)
        self.poolings, self.own_pooler = tuple(poolings), own_pooler

    def forward(self, x: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        body: Any = self.body
        if x.is_floating_point() and hasattr(body, "get_image_features"):  # CLIP and its kin.
            output = body.get_image_features(pixel_values=x)
        elif body.config.is_encoder_decoder:
            output = body.get_encoder()(x)
        else:
            output = body(x) if token_type_ids is None else body(x, token_type_ids=token_type_ids)
        embedding: Tensor = self.after(self._pooled(output))
        return embedding

    def _pooled(self, output: Any) -> Tensor:
        if self.own_pooler and output.get("pooler_output") is not None:
            pooled: Tensor = output["pooler_output"]
            return pooled.flatten(1)
        states: Tensor = output["last_hidden_state"]
        if states.ndim == 4:  # Feature maps.
            return states.mean((2, 3))
        return torch.cat([POOLINGS[name](states) for name in self.poolings], 1)


class UnitLength(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x)
