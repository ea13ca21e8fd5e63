"""The default strategy: aim at one wrong class at a time, and spend where a failure is near."""

import torch
from torch import Tensor

from neurogauge.fuzzing.arena import Arena, Objective, leads
from neurogauge.fuzzing.strategy import Strategy
from neurogauge.fuzzing.surrogate import Surrogate
from neurogauge.perturb.attacks.base import by_row, others

_FIRST_CORNERS = 3
_CANDIDATES = 24
K = dict(
    c=0.3,
    a=0.7,
    ucb=1.0,
    flip=0.25,
    inner=0.3,
    unb=0.5,
    steps=12,
    lc=0.03,
    la=1.5,
    mom=0.6,
    sharp=2.0,
    first=1.0,
    decay=0.75,
    opt=1.0,
)


class Auto(Strategy):
    name = "auto"

    def search(self, arena: Arena) -> None:
        (_follow_gradients if arena.space.name == "linf" else _follow_surrogate)(arena)


def _cheapest(arena: Arena, cost: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The open (seed, outcome) pairs of least cost. A seed's first failure is worth the most."""
    unbroken = (~arena.open).sum(1, keepdim=True) == 1
    cost = cost.where(~unbroken, cost * K["unb"]).nan_to_num().masked_fill(~arena.open, torch.inf)
    pairs = cost.flatten().argsort(stable=True)[: max(1, min(count, int(arena.open.sum())))]
    return pairs // cost.shape[1], pairs % cost.shape[1]


def _follow_surrogate(arena: Arena) -> None:
    """Each pass gives every class's score, so it teaches a small model of them all."""
    model = Surrogate(arena.clean, len(arena.low))
    nearest, tries = leads(arena.clean), torch.zeros_like(arena.clean)
    best = arena.clean.new_zeros(*arena.clean.shape, len(arena.low))  # Where each was nearest.

    def learn(rows: Tensor, points: Tensor) -> None:
        trial = arena.attempt(rows, points)
        model.update(rows, trial.points, trial.scores)
        lead = leads(trial.scores)
        nearest.scatter_reduce_(0, rows[:, None].expand_as(lead), lead, "amax")
        tried, outcome = (lead == nearest[rows]).nonzero().T
        best[rows[tried], outcome] = trial.points[tried]

    def corners(*shape: int) -> Tensor:
        return torch.where(arena.uniform(*shape, len(arena.low)) < 0.5, arena.low, 1)

    for _ in range(_FIRST_CORNERS):
        learn(arena.rows, corners(len(arena)))
    while True:
        cost = (K["c"] - nearest / model.spread[:, None]) * (1 + tries) ** K["a"]
        rows, targets = _cheapest(arena, cost, max(8, len(arena) // 4))
        tries[rows, targets] += 1
        # Candidates differ from the nearest point in a few coordinates, most often at their ends.
        shape = (len(rows), _CANDIDATES, len(arena.low))
        start = best[rows, targets][:, None]
        inside = arena.random_points(shape[0] * shape[1]).view(shape)
        moved = inside.where(arena.uniform(*shape) < K["inner"], corners(*shape[:2]))
        chance = arena.uniform(*shape[:2], 1) * 2 * K["flip"] + 0.1
        candidates = moved.where(arena.uniform(*shape) < chance, start)
        scores, doubt = model.predict(rows, candidates)
        hope = leads(scores).gather(2, targets[:, None, None].expand(-1, _CANDIDATES, 1))[..., 0]
        hope = (hope + K["ucb"] * doubt).masked_fill(model.has_seen(rows, candidates), -torch.inf)
        learn(rows, candidates[torch.arange(len(rows)), hope.argmax(1)])


def towards(targets: Tensor) -> Objective:
    """Raise each target above all the other outcomes."""

    def objective(part: slice, scores: Tensor, _: Tensor | None) -> Tensor:
        rest = (K["sharp"] * others(scores, targets[part])).logsumexp(1) / K["sharp"]
        return scores.gather(1, targets[part, None])[:, 0] - rest

    return objective


def _follow_gradients(arena: Arena) -> None:
    """Short attacks on many pairs, then longer ones on those that came close."""
    start, tries = leads(arena.clean), torch.zeros_like(arena.clean)
    nearest = start.clone()
    while True:
        reach = (nearest - start).amax(1, keepdim=True)  # The most that any attack has gained.
        untried = ((-start / reach - K["opt"]).clamp(min=0) * 0.5).minimum(
            -nearest / reach
        ) + 0.01 * -start / reach
        tried = (K["lc"] - nearest / reach) * tries ** K["la"]
        if tries.any():
            rows, targets = _cheapest(
                arena, tried.where(tries > 0, untried), max(8, len(arena) // 2)
            )
        else:
            rows, targets = arena.rows, others(start, arena.wanted).argmax(1)
        rounds = tries[rows, targets]
        tries[rows, targets] += 1
        points = arena.random_points(len(rows)) * by_row(rounds > 0)
        momentum, last = torch.zeros_like(points), start[rows, targets]
        size = torch.full_like(last, K["first"])
        for step in range(int(K["steps"] * (1 + rounds.max().clamp(max=2)))):
            trial = arena.attempt(rows, points, towards(targets))
            assert trial.gradient is not None
            lead = leads(trial.scores)
            nearest.scatter_reduce_(0, rows[:, None].expand_as(lead), lead, "amax")
            own = lead.gather(1, targets[:, None])[:, 0]
            scale = by_row(trial.gradient.flatten(1).abs().mean(1) + 1e-30)
            momentum = K["mom"] * momentum + trial.gradient / scale
            # To first order, this is the most that the pair can still gain.
            end = (trial.gradient.sign() * arena.space.eps + arena.seeds.x[rows]).clamp(0, 1)
            here = (trial.points * arena.space.eps + arena.seeds.x[rows]).clamp(0, 1)
            room = (trial.gradient * (end - here)).flatten(1).sum(1)
            points = trial.points + by_row(size) * momentum.sign()
            size = size * (1 - (1 - K["decay"]) / (1 + rounds.clamp(max=2)))
            going = arena.open[rows, targets] & (
                (own + room * K.get("room", 1) * (1 + rounds) > 0) | (step < 1)
            )
            going &= step + 1 < K["steps"] * (1 + rounds.clamp(max=2))
            if not going.any():
                break
            rows, targets, points, momentum, size, rounds = (
                column[going] for column in (rows, targets, points, momentum, size, rounds)
            )
