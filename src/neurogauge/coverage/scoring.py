"""From each suite's states to the figures: alone, added to the others, and together."""

from collections.abc import Sequence

from neurogauge.coverage.criterion import Criterion, State, to_arrays
from neurogauge.results.coverage import Basis, Coverage, Suite
from neurogauge.results.layout import Layout
from neurogauge.results.score import Score
from neurogauge.results.setup import Setup
from neurogauge.results.tally import Tally
from neurogauge.runtime.errors import InputError

States = dict[str, State]  # By criterion.


def merge_states(criteria: Sequence[Criterion], one: States, other: States) -> States:
    return {c.name: c.merge(one[c.name], other[c.name]) for c in criteria}


def score_suites(
    setup: Setup,
    criteria: Sequence[Criterion],
    measured: Sequence[tuple[Tally, States]],
    basis: Basis | None,
) -> Coverage:
    union: States = {}
    together: dict[str, Score] = {}
    suites: list[Suite] = []
    for tally, states in measured:
        before = {name: score.value for name, score in together.items()}
        alone = _scores(criteria, states, setup.layout)
        union = merge_states(criteria, union, states) if suites else states
        together = _scores(criteria, union, setup.layout) if suites else alone
        suites.append(
            Suite(
                tally,
                coverage={name: score.value for name, score in alone.items()},
                adds={name: score.value - before.get(name, 0) for name, score in together.items()},
                states={name: to_arrays(state) for name, state in states.items()},
            )
        )
    return Coverage(setup, together, tuple(suites), basis)


def _scores(criteria: Sequence[Criterion], states: States, layout: Layout) -> dict[str, Score]:
    scores = {c.name: c.result(states[c.name], layout) for c in criteria}
    for name, score in scores.items():
        if not isinstance(score, Score):
            raise InputError(f"The result of {name} must be a neurogauge.Score, not {score!r}.")
    return scores
