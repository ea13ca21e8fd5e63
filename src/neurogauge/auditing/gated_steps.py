"""Which steps an audit's gates rest on."""

from neurogauge.auditing.context import AuditContext
from neurogauge.auditing.gates import Gate, require_measured
from neurogauge.auditing.steps.accuracy import class_names
from neurogauge.auditing.steps.registry import Step
from neurogauge.results.changes import READABLE
from neurogauge.runtime.errors import InputError


def gated_steps(gates: list[Gate], context: AuditContext, steps: list[Step]) -> set[str]:
    """Refuse, before any long work, a gate that could never be judged."""
    sources: dict[str, tuple[str, ...]] = {
        c.name: ("profile", "coverage") for c in context.criteria
    }
    shares = ["robust", "survival", READABLE]
    if context.runs["test"].labelled:
        names = class_names(context)
        shares += [
            "accuracy",
            "recall",
            *(f"{kind}:{name}" for kind in ("recall", "precision") for name in names),
        ]
    sources |= {name: ("fuzz",) if name in ("robust", "survival") else () for name in shares}
    if not context.runs["test"].runner.classes:
        sources.pop("recall", None)
    require_measured(gates, list(sources))
    gated = {name for gate in gates for name in (*sources[gate.measure], "accuracy")}
    for gate in gates:
        if gate.measure in shares:
            gate.verdict(0, is_share=True)
    for step in steps:
        if step.name in gated and step.obstacle:
            raise InputError(f"--fail-under needs the {step.name} step. {step.obstacle}")
    return gated
