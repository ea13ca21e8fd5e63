"""The Jacobian saliency map attack of Papernot et al., 2016."""

from dataclasses import dataclass

import torch
from torch import Tensor

from neurogauge.perturb.attacks.base import Attack, Target, gradient, others


@dataclass
class JSMA(Attack):
    """Raise two values at a time by `eps`, towards the likeliest other class.

    It stops when the prediction changes, or when a share `gamma` of the values is used up.
    """

    name = "jsma"
    eps: float = 1.0
    gamma: float = 0.1

    def perturb(self, target: Target) -> Tensor:
        shape, result = target.x.shape[1:], target.x.flatten(1).clone()
        goals = others(target.logits(target.x), target.labels).argmax(1)
        free = result < 1
        rows = torch.arange(len(result), device=result.device)
        for _ in range(int(self.gamma * result.shape[1] + 1e-9) // 2):
            x = result[rows].requires_grad_()
            logits = target.logits(x.view(-1, *shape))
            going = (logits.argmax(1) == target.labels[rows]) & (free[rows].sum(1) >= 2)
            if not going.any():
                break
            goal = logits.gather(1, goals[rows, None])[:, 0]
            helps = gradient(goal, x, keep_graph=True)[going]
            hinders = -gradient(logits.sum(1) - goal, x)[going]
            rows = rows[going]
            pair = best_pair(helps, hinders, free[rows])
            result[rows[:, None], pair] = (result[rows[:, None], pair] + self.eps).clamp(max=1)
            free[rows[:, None], pair] = False
        return result.view_as(target.x)


def best_pair(a: Tensor, b: Tensor, free: Tensor) -> Tensor:
    """For each row, the free p ≠ q with the largest (a_p + a_q)(b_p + b_q), both sums positive.

    Where no pair has both positive, it is the one with the largest total.
    """
    candidates, usable = _outer_fronts(a, b, free)
    sum_a, sum_b = ((v := w.gather(1, candidates))[:, :, None] + v[:, None] for w in (a, b))
    allowed = (usable[:, :, None] & usable[:, None]).triu(1)
    salient = allowed & (sum_a > 0) & (sum_b > 0)
    scores = torch.where(
        salient.flatten(1).any(1)[:, None, None],
        (sum_a * sum_b).masked_fill(~salient, -torch.inf),
        (sum_a + sum_b).masked_fill(~allowed, -torch.inf),
    )
    best, count = scores.flatten(1).argmax(1), candidates.shape[1]
    return candidates.gather(1, torch.stack([best // count, best % count], 1))


def _outer_fronts(a: Tensor, b: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
    """The first two Pareto fronts of (a, b), padded to one length, and which entries are real.

    A value that two others beat on both counts is never needed in the best pair. Leaving those
    out keeps the search exact, and takes it from all n² pairs to a few hundred.
    """
    order = a.argsort(dim=1, descending=True, stable=True)
    left = b.masked_fill(~free, -torch.inf).gather(1, order)
    kept = torch.zeros_like(free)
    for _ in range(2):
        before = torch.cat([torch.full_like(left[:, :1], -torch.inf), left[:, :-1]], 1)
        kept |= left > before.cummax(1).values
        left = left.masked_fill(kept, -torch.inf)
    front = kept.byte().argsort(dim=1, descending=True, stable=True)[:, : int(kept.sum(1).max())]
    return order.gather(1, front), kept.gather(1, front)
