"""`auto` for boxes and masks, where one changed image can lose many parts at once.

Each pass gives the margin of every object or region, so it teaches a small model of them all. The
next point is the one at which that model expects the most new failures.
"""

import torch
from torch import Tensor

from neurogauge.fuzzing.arena import Arena
from neurogauge.fuzzing.surrogate import Surrogate

_FIRST_CORNERS = 4
_CANDIDATES = 96
_INSIDE = 0.1  # The chance that a coordinate lies elsewhere than at an end.
_UNEXPLAINED = 0.5  # Of a margin's movement: what no smooth model of it foresees.


def break_parts(arena: Arena) -> None:
    columns = arena.open.any(0).nonzero().flatten()
    clean = arena.clean[:, columns].clamp(min=-1)
    model = Surrogate(clean, len(arena.low))
    squares, tries = torch.zeros_like(clean), clean.new_zeros(len(arena), 1)

    def learn(rows: Tensor, points: Tensor) -> None:
        trial = arena.attempt(rows, points)
        # A part that has left the picture says nothing of how near it was to failing.
        margins = trial.scores[:, columns].where(trial.scores[:, columns] > -1, clean[rows])
        model.update(rows, trial.points, margins)
        squares[rows] += (margins - clean[rows]).square()
        tries[rows] += 1

    def drawn(*shape: int) -> Tensor:
        corners = torch.where(arena.uniform(*shape, len(arena.low)) < 0.5, arena.low, 1)
        inside = arena.low + (1 - arena.low) * arena.uniform(*corners.shape)
        return inside.where(arena.uniform(*corners.shape) < _INSIDE, corners)

    for _ in range(_FIRST_CORNERS):
        learn(arena.rows, drawn(len(arena)))
    while True:
        candidates = drawn(len(arena), _CANDIDATES)
        margins, doubt = model.expect(arena.rows, candidates)
        # One that has not moved yet may still, so each is credited with a small movement.
        spread = ((squares + 0.01) / tries).sqrt()[:, None] * (doubt[..., None] + _UNEXPLAINED)
        chances = torch.special.ndtr(margins / spread) * arena.open[:, None, columns]
        gains = (chances.sum(2) + 1e-6 * doubt).masked_fill(
            model.has_seen(arena.rows, candidates), -1
        )
        gains, best = gains.max(1)
        rows = (gains / tries[:, 0].sqrt()).argsort(descending=True, stable=True)
        rows = rows[: max(1, len(arena) // 2)]
        learn(rows, candidates[rows, best[rows]])
