"""A small classifier on a model's own activations: a second opinion that costs no further pass."""

import torch
from torch import Tensor
from torch.nn import functional as F

_WIDTH, _BATCH, _MOST_STEPS = 256, 256, 1000
_DROPOUT, _RATE, _DECAY = 0.2, 3e-3, 0.05
_MOST_COLUMNS = 2048


def thinned(columns: Tensor) -> Tensor:
    """At most 2,048 evenly spaced columns, so that a wide model's head stays small."""
    return columns[:, :: -(-columns.shape[1] // _MOST_COLUMNS)].contiguous()


class Head:
    """One hidden layer. It draws from its own generator, never from the user's."""

    def __init__(self, x: Tensor, labels: Tensor, classes: int, seed: int) -> None:
        generator = torch.Generator(x.device).manual_seed(seed % 2**63)
        spread = x.std(0, correction=0)
        # The floor keeps a nearly dead neuron from being magnified into noise.
        self.mean, self.scale = x.mean(0), spread + 0.1 * spread.mean() + 1e-12

        def random(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator, device=x.device)

        self.weights = []
        for before, after in ((x.shape[1], _WIDTH), (_WIDTH, classes)):
            self.weights += [(2 * random(after, before) - 1) / before**0.5, x.new_zeros(after)]
        steps = min(_MOST_STEPS, 100 + len(x))
        optimiser = torch.optim.AdamW(
            [weight.requires_grad_() for weight in self.weights], weight_decay=_DECAY, fused=True
        )
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=steps)
        standard = (x - self.mean).div_(self.scale)
        dropout = min(_DROPOUT, x.shape[1] / 300)  # A few columns have none to spare.
        for _ in range(steps):
            rows = torch.randint(len(x), (_BATCH,), generator=generator, device=x.device)
            kept = (random(_BATCH, x.shape[1]) > dropout) / (1 - dropout)
            optimiser.zero_grad()
            F.cross_entropy(self._logits(standard[rows] * kept), labels[rows]).backward()
            optimiser.step()
            schedule.step()
        self.weights = [weight.detach() for weight in self.weights]

    def __call__(self, x: Tensor) -> Tensor:
        """Each class's probability."""
        return self._logits((x - self.mean) / self.scale).double().softmax(1)

    def _logits(self, standard: Tensor) -> Tensor:
        return F.linear(F.linear(standard, *self.weights[:2]).relu(), *self.weights[2:])
