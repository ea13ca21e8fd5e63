"""Small classifiers on a model's own activations: a second opinion that costs no further pass."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

_WIDTH, _BATCH, _MOST_STEPS = 256, 256, 1000
_DROPOUT, _RATE, _DECAY = 0.2, 3e-3, 0.05
_MOST_COLUMNS = 2048
_MANY_CLASSES = 128
_SHRINKAGE = 0.1


def thinned(columns: Tensor) -> Tensor:
    """At most 2,048 evenly spaced columns, so that a wide model's head stays small."""
    return columns[:, :: -(-columns.shape[1] // _MOST_COLUMNS)].contiguous()


def fit_head(x: Tensor, labels: Tensor, classes: int, seed: int) -> Callable[[Tensor], Tensor]:
    """From rows like those of `x` to each class's probability, in float64."""
    return Head(x, labels, classes, seed) if classes <= _MANY_CLASSES else Means(x, labels, classes)


def _scaling(x: Tensor) -> tuple[Tensor, Tensor]:
    spread = x.std(0, correction=0)
    # The floor keeps a nearly dead neuron from being magnified into noise.
    return x.mean(0), spread + 0.1 * spread.mean() + 1e-12


class Means:
    """A Gaussian for each class, all of one shape: linear discriminant analysis.

    With many classes each has few examples, and a layer of weights for them all is slow to train.
    """

    def __init__(self, x: Tensor, labels: Tensor, classes: int) -> None:
        self.mean, self.scale = _scaling(x)
        standard, counts = (x - self.mean) / self.scale, labels.bincount(minlength=classes)
        sums = x.new_zeros(classes, x.shape[1]).index_put_((labels,), standard, accumulate=True)
        means = sums / counts.clamp(min=1)[:, None]
        within = standard - means[labels]
        shape = within.T @ within / len(x) + _SHRINKAGE * torch.eye(x.shape[1]).to(x)
        whitening = torch.linalg.cholesky(shape.double()).inverse().T.to(x)
        means, within = means @ whitening, within @ whitening
        self.weights = means @ whitening.T
        self.bias = (-means.square().sum(1) / 2).masked_fill(counts == 0, -1e9)

        # It is far too sure of itself. Inputs are left out of their own class's mean to cool it.
        rows = (counts[labels] > 1).nonzero().flatten()
        rows = rows[:: len(rows) // 1000 + 1]
        own, others = labels[rows], counts[labels[rows]] - 1
        nearer = within[rows].square().sum(1) * ((1 + 1 / others) ** 2 - 1) / 2
        logits = F.linear(standard[rows], self.weights, self.bias)
        logits[torch.arange(len(rows)), own] -= nearer
        tried = [0.5 ** (n / 2) for n in range(16)]
        self.factor = min(
            tried, key=lambda f: F.cross_entropy(f * logits, own, reduction="sum").item()
        )

    def __call__(self, x: Tensor) -> Tensor:
        logits = F.linear((x - self.mean) / self.scale, self.weights, self.bias)
        return logits.mul(self.factor).double().softmax(1)


class Head:
    """One hidden layer. It draws from its own generator, never from the user's."""

    def __init__(self, x: Tensor, labels: Tensor, classes: int, seed: int) -> None:
        generator = torch.Generator(x.device).manual_seed(seed % 2**63)
        self.mean, self.scale = _scaling(x)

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
