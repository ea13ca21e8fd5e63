"""Accuracy: in all, and class by class."""

from collections import Counter
from typing import Any

from neurogauge.auditing.context import AuditContext, Findings
from neurogauge.results.cases import spell
from neurogauge.results.shares import Share


def class_names(context: AuditContext) -> list[str]:
    """A name that two classes share gets its number."""
    run = context.runs["test"]
    names = [spell(number, run.class_names) for number in range(run.runner.classes or 0)]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names)]


def measure_accuracy(context: AuditContext, size: int) -> Findings:
    run = context.fresh("test", size)
    task, answers, errors = run.runner.task, set[object](), list[float]()
    confusion = Counter[tuple[int, int]]()
    for batch in run.batches("Accuracy"):
        run.record(batch, outputs := run.runner.forward(batch.x))
        predicted = task.predictions(outputs)
        if run.runner.regression:  # Outputs that the tolerance cannot tell apart are one answer.
            if not answers:
                first = predicted[:1]
            answers |= {True, *task.right(outputs, first.expand_as(outputs)).tolist()}
            if batch.labels is not None:
                errors += (outputs - batch.labels).abs().amax(1).tolist()
            continue
        answers.update(predicted.tolist())
        if batch.labels is not None:
            confusion.update(zip(batch.labels.tolist(), predicted.tolist(), strict=True))
    tally = run.tally()
    names, tested = class_names(context), {label for label, _ in confusion}
    if len(answers) < 2 and len(tested) == 1:
        # One answer is right for a suite of one class, so the training data must tell.
        for batch in context.runs["train"].batches("", context.sample("train", 256)):
            answers.update(task.predictions(run.runner.forward(batch.x)).tolist())
    return {
        **tally.to_dict(),
        **Share(tally.correct, tally.labelled).as_fields("accuracy"),
        "correct": tally.correct,
        "answers": len(answers),
        "classes": _by_class(confusion, names),
        "untested": [name for n, name in enumerate(names) if tested and n not in tested],
        "confusion": sorted([*pair, count] for pair, count in confusion.items()),
        "mean_error": sum(errors) / len(errors) if errors else None,
        "largest_error": max(errors, default=None),
    }, {}


def _by_class(confusion: Counter[tuple[int, int]], names: list[str]) -> list[dict[str, Any]]:
    held, given = Counter[int](), Counter[int]()
    for (label, predicted), count in confusion.items():
        held[label] += count
        given[predicted] += count
    return [
        {
            "number": n,
            "name": names[n],
            "correct": confusion[n, n],
            **Share(confusion[n, n], held[n]).as_fields("recall"),
            **Share(confusion[n, n], given[n]).as_fields("precision"),
        }
        for n in sorted(held | given)
    ]
