"""Successive halving: find the maps of highest FAS without attacking them all in full."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from neurogauge.results.shares import Share

SAVING = 8  # The search spends an eighth of the exhaustive passes.


class Round(NamedTuple):
    maps: int
    inputs: int  # That each of those maps has faced by the round's end.


def schedule(maps: int, top: int, inputs: int, budget: int) -> list[Round]:
    """Halve the field down to `top`, spreading `budget` attacks evenly over the rounds."""
    if budget >= maps * inputs:
        return [Round(maps, inputs)]
    sizes = [maps]
    while sizes[-1] > top:
        sizes.append(max(top, -(-sizes[-1] // 2)))
    rounds, faced = [], 0
    for number, size in enumerate(sizes):
        # What the last rounds cannot use, for want of inputs, goes to the earlier ones.
        later = sum(
            min(other * (inputs - faced), budget // (len(sizes) - number))
            for other in sizes[number + 1 :]
        )
        more = min(inputs - faced, max(int(number == 0), (budget - later) // size))
        faced, budget = faced + more, max(0, budget - more * size)
        rounds.append(Round(size, faced))
    return rounds


def attacks_in(rounds: Sequence[Round]) -> int:
    before = [0, *(step.inputs for step in rounds)]
    return sum(
        step.maps * (step.inputs - faced) for step, faced in zip(rounds, before, strict=False)
    )


def halve(
    rounds: Sequence[Round], count: Callable[[list[int], int, int], list[int]]
) -> list[tuple[int, Share]]:
    """Maps, by their number in the starting order, best first, with what each one broke.

    `count(maps, start, stop)` says how many of the inputs from `start` to `stop` each map
    breaks. A map ranks above all that left in earlier rounds, and the starting order settles ties.
    """
    order = list(range(rounds[0].maps))
    shares, faced = [Share(0, 0)] * len(order), 0
    for size, inputs in rounds:
        field = order[:size]
        if inputs > faced:
            for number, broken in zip(field, count(field, faced, inputs), strict=True):
                shares[number] = Share(shares[number].count + broken, inputs)
        order[:size] = sorted(field, key=lambda number: (-shares[number].count, number))
        faced = inputs
    return [(number, shares[number]) for number in order]
