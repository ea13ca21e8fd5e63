"""The protocol that every fuzzing strategy follows, and the two that need no guide."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from neurogauge.engine.loop import EvaluationLoop
from neurogauge.fuzzing.arena import Arena, Objective, Probe
from neurogauge.perturb.attacks.base import log_odds


class Strategy(ABC):
    """Chooses which points to try. Each run gets its own shallow copy."""

    name: str
    spaces: tuple[str, ...] = ("natural", "linf")
    notes: tuple[str, ...] = ()  # What the reader of a result should know.
    needs: tuple[str, ...] = ()  # Of the model: any of "classes", "gradients" and "layers".
    follows_gradients: bool = False  # In the ball. The user is warned if they are masked.

    def prepare(self, run: EvaluationLoop) -> None:  # noqa: B027
        """Study the model and the data, before the first search."""

    @abstractmethod
    def search(self, arena: Arena) -> None:
        """Call `arena.attempt` for as long as it returns. It ends the search itself."""


def varied(arena: Arena, points: Tensor) -> Tensor:
    """A random step from each point. Most coordinates end at a bound, where most failures lie:
    steps a quarter as long find half as many.
    """
    return points + 4 * (1 - arena.low) * (arena.uniform(*points.shape) - 0.5)


def restart(
    arena: Arena, objective: Objective, steps: int, size: float, probe: Probe | None = None
) -> None:
    """One run of PGD in the ball around every seed, from a random point."""
    points = arena.random_points(len(arena))
    for _ in range(steps):
        trial = arena.attempt(arena.rows, points, objective, probe)
        assert trial.gradient is not None
        points = torch.add(trial.points, trial.gradient.sign(), alpha=size)
    arena.attempt(arena.rows, points)


class Random(Strategy):
    """Uniform points of the space, as many for each seed."""

    name = "random"

    def search(self, arena: Arena) -> None:
        while True:
            arena.attempt(arena.rows, arena.random_points(len(arena)))


class PGD(Strategy):
    """Restarts of PGD on cross-entropy, as many for each seed."""

    name, spaces, follows_gradients = "pgd", ("linf",), True
    needs = ("gradients",)
    steps, size = 10, 0.25  # Far stronger, for the same passes, than three steps of a half.

    def search(self, arena: Arena) -> None:
        def loss(part: slice, scores: Tensor, _: Tensor | None) -> Tensor:
            return -log_odds(scores, arena.wanted[part])

        while True:
            restart(arena, loss, self.steps, self.size)
