"""Accuracy: in all, and class by class."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, TypedDict, cast

from neurogauge.auditing.context import AuditContext
from neurogauge.auditing.steps.base import Counts, Details, Step
from neurogauge.auditing.suggestions import Suggestions
from neurogauge.report.words import plural, share
from neurogauge.results.cases import spell
from neurogauge.results.shares import Share
from neurogauge.results.summary import (
    CAUTION,
    FAULT,
    RECOGNISED,
    Finding,
    Measure,
    Section,
    Tile,
)
from neurogauge.runtime.errors import listing


class ClassRow(TypedDict):
    number: int
    name: str
    correct: int
    recall: float | None
    recall_samples: int
    recall_interval: list[float] | None
    precision: float | None
    precision_samples: int
    precision_interval: list[float] | None


class AccuracyResult(Counts):
    accuracy_samples: int
    accuracy_interval: list[float] | None
    correct: int
    answers: int  # How many different ones the model gave.
    classes: list[ClassRow]
    untested: list[str]
    confusion: list[list[int]]  # Rows of: label, prediction, count.
    mean_error: float | None  # Of a regression.
    largest_error: float | None


class AccuracyStep(Step[AccuracyResult]):
    name = "accuracy"
    data = ("test",)
    share = 10
    least = 64
    counts_unreadable = "test"
    underlies_every_gate = True
    priority = 70
    section = Section("accuracy", "Accuracy", place=10)

    def obstacle(self, context: AuditContext) -> str:
        return context.why_no_answers

    def most(self, context: AuditContext) -> int:
        return context.size("test")

    def cost(self, context: AuditContext) -> float:
        return context.costs.one_pass

    def gates(self, context: AuditContext) -> dict[str, bool]:
        if not context.runs["test"].labelled:
            return {}
        offered = ["accuracy"]
        if names := _class_names(context):
            offered.append("recall")
            offered += [f"{kind}:{name}" for kind in ("recall", "precision") for name in names]
        return dict.fromkeys(offered, True)

    def run(self, context: AuditContext, size: int) -> tuple[AccuracyResult, Details]:
        run = context.fresh("test", size)
        task, answers, errors = run.runner.task, set[object](), list[float]()
        confusion = Counter[tuple[int, int]]()
        for batch in run.batches("Accuracy"):
            run.record(batch, outputs := run.runner.forward(batch.x))
            predicted = task.predictions(outputs)
            if (
                run.runner.regression
            ):  # Outputs that the tolerance cannot tell apart are one answer.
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
        names, tested = _class_names(context), {label for label, _ in confusion}
        if len(answers) < 2 and len(tested) == 1:
            # One answer is right for a suite of one class, so the training data must tell.
            for batch in context.runs["train"].batches("", context.sample("train", 256)):
                answers.update(task.predictions(run.runner.forward(batch.x)).tolist())
        result = {
            **tally.to_dict(),
            **Share(tally.correct, tally.labelled).as_fields("accuracy"),
            "correct": tally.correct,
            "answers": len(answers),
            "classes": _by_class(confusion, names),
            "untested": [name for n, name in enumerate(names) if tested and n not in tested],
            "confusion": sorted([*pair, count] for pair, count in confusion.items()),
            "mean_error": sum(errors) / len(errors) if errors else None,
            "largest_error": max(errors, default=None),
        }
        return cast(AccuracyResult, result), {}

    def measures(self, result: AccuracyResult) -> dict[str, Measure]:
        found = {}
        if result["accuracy"] is not None:
            found["accuracy"] = Measure(
                result["accuracy"], is_share=True, samples=result["accuracy_samples"]
            )
        found["answers"] = Measure(result["answers"], is_share=False, samples=result["inputs"])
        if tested := [row for row in result["classes"] if row["recall_samples"]]:
            lost = _lost_classes(tested, result["answers"])
            found[RECOGNISED] = Measure(
                1 - len(lost) / len(tested), is_share=True, samples=len(tested)
            )
        for row in result["classes"]:
            for kind, value, samples in (
                ("recall", row["recall"], row["recall_samples"]),
                ("precision", row["precision"], row["precision_samples"]),
            ):
                if value is not None:
                    found[f"{kind}:{row['name']}"] = Measure(value, is_share=True, samples=samples)
        return found

    def label_counts(self, result: AccuracyResult) -> dict[int, int]:
        rows = result["classes"]
        return {row["number"]: row["recall_samples"] for row in rows if row["recall_samples"]}

    def tile(self, result: AccuracyResult) -> Tile | None:
        if result["accuracy"] is None:
            return None
        note = f"of {plural(result['labelled'], 'input')}"
        return Tile("Accuracy", share(result["accuracy"]), note, "accuracy/accuracy", place=10)

    def findings(self, result: AccuracyResult, suggest: Suggestions) -> Iterator[Finding]:
        if result["answers"] < 2:
            yield Finding(
                FAULT,
                self.section.anchor,
                "The model gives the same answer to every input",
                "The other figures mean little. Check the weights, and add any --mean, --std, "
                "--resize or --crop that the model was trained with.",
                suggest.same_audit,
                overriding=True,
            )
            return
        if untested := result["untested"]:
            yield Finding(
                FAULT if result["inputs"] >= 10 * len(result["classes"]) else CAUTION,
                self.section.anchor,
                f"{len(untested):,} of the model's classes went untested",
                f"Nothing is known about {listing(untested, 4)}: none is among the "
                f"{plural(result['inputs'], 'input')} that were tested.",
                suggest.command("select", "-o picks.csv", train="train", pool="pool"),
            )
        yield from self._weakest_class(result, suggest)

    def _weakest_class(self, result: AccuracyResult, suggest: Suggestions) -> Iterator[Finding]:
        judged = [row for row in result["classes"] if row["recall_samples"] >= 10]
        if not judged:
            return
        worst = min(judged, key=_recall)
        recall, accuracy = _recall(worst), result["correct"] / result["labelled"]
        if Share(worst["correct"], worst["recall_samples"]).interval[1] >= accuracy - 0.02:
            return
        names = {row["number"]: row["name"] for row in result["classes"]}
        mistakes = (cell for cell in result["confusion"] if cell[0] == worst["number"] != cell[1])
        _, rival, count = max(mistakes, key=lambda cell: cell[2])
        yield Finding(
            FAULT if recall < accuracy - 0.1 else CAUTION,
            self.section.anchor,
            f"Class {worst['name']} is recognised only {share(recall)} of the time",
            f"Overall accuracy is {share(accuracy)}. Of its "
            f"{worst['recall_samples']:,} inputs, {count:,} were taken for {names[rival]}. "
            "Label more of the inputs that it gets wrong.",
            suggest.command("select", "-o picks.csv", train="train", pool="pool"),
        )


def _class_names(context: AuditContext) -> list[str]:
    """A name that two classes share gets its number."""
    run = context.runs["test"]
    names = [spell(number, run.class_names) for number in range(run.runner.classes or 0)]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names)]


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


def _recall(tested: ClassRow) -> float:
    return tested["correct"] / tested["recall_samples"]


def _lost_classes(tested: list[ClassRow], answers: int) -> list[ClassRow]:
    """Those that the model all but never gets right, on enough inputs to tell."""
    collapsed = 2 * answers < len(tested)
    return [
        row for row in tested if _recall(row) < 0.05 and (collapsed or row["recall_samples"] >= 10)
    ]
