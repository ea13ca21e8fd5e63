"""How much of a step fits in its part of `--time`."""

import math
from typing import Any, NamedTuple

from neurogauge.auditing.context import AuditContext
from neurogauge.auditing.steps.base import Step

_FEWEST = 2  # Inputs.
_GRACE = 1.0  # Seconds that a step may take however late it is, and three times that at its fewest.


class Allowance(NamedTuple):
    """In seconds: the step's own part, and all that is left of the audit's."""

    own: float
    left: float

    @property
    def at_most(self) -> float:
        """For a step that proves slower than the batch that was timed."""
        return max(min(1.25 * self.own, self.left), 3 * _GRACE)


class OutOfTime(Exception):
    pass


def size_for(step: Step[Any], context: AuditContext, time: Allowance) -> int:
    """A step may take up to half of what is left to reach its `least`, and all for its fewest."""
    size = step.affordable(context, time.own)
    size = max(size, min(step.least, step.affordable(context, max(time.left / 2, _GRACE))))
    if size >= _FEWEST:
        return size
    if step.underlies_every_gate or step.affordable(context, max(time.left, 3 * _GRACE)) >= _FEWEST:
        return _FEWEST
    needed = _FEWEST * step.cost(context) + step.set_up * context.costs.one_pass
    raise OutOfTime(
        f"At its smallest it needs about {math.ceil(needed)} s, "
        "which --time did not leave. Give more, or smaller images with --resize."
    )
