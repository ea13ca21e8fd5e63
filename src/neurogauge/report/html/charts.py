"""What the page's charts show, and where."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from neurogauge.report.words import amount, figure, share, strength

WIDTH, HEIGHT = 260, 150
LEFT, RIGHT, TOP, BOTTOM = 42, 242, 10, 126
MOST_CLASSES = 20


class Point(NamedTuple):
    x: float
    y: float
    label: str


@dataclass(frozen=True)
class Chart:
    points: list[Point]
    band: str  # The corners of the interval around the line.
    across: list[Point]  # Ticks.
    up: list[Point]
    guide: str = ""  # The points of a dashed line to compare with.

    @property
    def line(self) -> str:
        return " ".join(f"{point.x},{point.y}" for point in self.points)


def _scale(value: float, low: float, high: float, start: float, end: float) -> float:
    return round(start + (end - start) * (value - low) / ((high - low) or 1), 1)


def tolerance_chart(curve: dict[str, Any]) -> Chart:
    """No change is at the left, unless the family goes both ways from it."""
    rows = curve["points"]
    rows = rows[::-1] if rows[-1] == curve["clean"] else rows
    xs = [_scale(row["amount"], rows[0]["amount"], rows[-1]["amount"], LEFT, RIGHT) for row in rows]
    placed = list(zip(xs, rows, strict=True))

    def y(value: float) -> float:
        return _scale(value, 0, 1, BOTTOM, TOP)

    def name(row: dict[str, Any]) -> str:
        return strength(row["amount"], curve["unit"])

    edges = [(placed, 0), (placed[::-1], 1)]
    return Chart(
        [
            Point(x, y(row["accuracy"]), f"{name(row)}: {share(row['accuracy'])}")
            for x, row in placed
        ],
        " ".join(
            f"{x},{y(row['accuracy_interval'][end])}" for edge, end in edges for x, row in edge
        ),
        [Point(x, BOTTOM, name(row)) for x, row in placed[:: 2 if len(rows) == 5 else 1]],
        [Point(LEFT, y(value), f"{value:.0%}") for value in (0, 0.5, 1)],
    )


def growth_chart(result: dict[str, Any], criterion: str) -> Chart:
    is_share = result["counts"][criterion]["total"] is not None
    rows = [(row["inputs"], row["coverage"][criterion]) for row in result["growth"]]
    top = _round_up(max(value for _, value in rows) or 1)
    top = min(top, 1) if is_share else top
    points = [
        Point(
            _scale(inputs, 0, rows[-1][0], LEFT, RIGHT),
            _scale(value, 0, top, BOTTOM, TOP),
            f"{inputs:,} inputs: {figure(value, is_share)}",
        )
        for inputs, value in rows
    ]
    spell = (lambda n: f"{100 * n:g}%") if is_share else amount
    return Chart(
        points,
        f"{points[0].x},{BOTTOM} "
        + " ".join(f"{p.x},{p.y}" for p in points)
        + f" {RIGHT},{BOTTOM}",
        [
            Point(_scale(n, 0, 2, LEFT, RIGHT), BOTTOM, f"{n * rows[-1][0] // 2:,}")
            for n in range(3)
        ],
        [Point(LEFT, _scale(n, 0, 2, BOTTOM, TOP), spell(n * top / 2)) for n in range(3)],
    )


def calibration_chart(calibration: dict[str, Any]) -> Chart:
    """A bin of few inputs is left out, unless all are so."""
    bins = [one for one in calibration["bins"] if one["inputs"] >= 10] or calibration["bins"]
    points = [
        Point(
            _scale(one["confidence"], 0, 1, LEFT, RIGHT),
            _scale(one["accuracy"], 0, 1, BOTTOM, TOP),
            f"{share(one['confidence'])} sure: {share(one['accuracy'])} of {one['inputs']:,} right",
        )
        for one in bins
    ]
    return Chart(
        points,
        "",
        [Point(_scale(n, 0, 1, LEFT, RIGHT), BOTTOM, f"{n:.0%} sure") for n in (0, 0.5, 1)],
        [Point(LEFT, _scale(n, 0, 1, BOTTOM, TOP), f"{n:.0%}") for n in (0, 0.5, 1)],
        f"{LEFT},{BOTTOM} {RIGHT},{TOP}",
    )


def blend_chart(result: dict[str, Any], key: str) -> Chart:
    """Both charts span as many points, so that their slopes can be compared."""
    blends = result["blends"]
    ends = {name: [100 * one[name] for one in blends] for name in ("clean", "mutated")}
    span = 2 * math.ceil((max(max(own) - min(own) for own in ends.values()) + 1) / 2)
    low = min(100 - span, max(0, round((max(ends[key]) + min(ends[key]) - span) / 2)))
    points = [
        Point(
            _scale(one["share"], 0, 1, LEFT, RIGHT),
            _scale(value, low, low + span, BOTTOM, TOP),
            f"{one['share']:.0%}: {share(one[key])}",
        )
        for one, value in zip(blends, ends[key], strict=True)
    ]
    chosen = _scale(result["blend"], 0, 1, LEFT, RIGHT)
    return Chart(
        points,
        "",
        [Point(_scale(n, 0, 1, LEFT, RIGHT), BOTTOM, f"{n:.0%}") for n in (0, 0.5, 1)],
        [Point(LEFT, _scale(n, 0, 2, BOTTOM, TOP), f"{low + n * span // 2}%") for n in range(3)],
        f"{chosen},{BOTTOM} {chosen},{TOP}",
    )


def group_counts(groups: list[dict[str, Any]]) -> list[tuple[str, int]]:
    return [(group["name"], group["failures"]) for group in groups]


def taken_for(result: dict[str, Any]) -> dict[int, str]:
    """For each class that has errors, its commonest wrong answer."""
    names = {row["number"]: row["name"] for row in result["classes"]}
    mistakes = sorted(
        (cell for cell in result["confusion"] if cell[0] != cell[1]), key=lambda c: c[2]
    )
    return {label: f"{names[answer]} ({count:,})" for label, answer, count in mistakes}


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= value - 1e-12)


def worst_parts(accuracy: dict[str, Any]) -> list[Any]:
    rows = sorted(accuracy["classes"], key=lambda row: row["correct"] - row["labelled"])
    return rows[:MOST_CLASSES]


def shown_classes(result: dict[str, Any]) -> list[dict[str, Any]]:
    """All of them, or those that are missed most."""
    rows: list[dict[str, Any]] = result["classes"]
    if len(rows) <= MOST_CLASSES:
        return rows
    missed = [row for row in rows if row["correct"] < row["recall_samples"]] or rows
    return sorted(missed, key=lambda row: row["correct"] - row["recall_samples"])[:MOST_CLASSES]


def confusion_grid(result: dict[str, Any]) -> dict[str, Any]:
    """Of all classes, or of those in the commonest mistakes. A shade is a share of the row."""
    counts = Counter({(label, predicted): n for label, predicted, n in result["confusion"]})
    classes = {row["number"]: row for row in result["classes"]}
    chosen = list(classes)
    if len(chosen) > MOST_CLASSES:
        mistakes = (pair for pair, _ in counts.most_common() if pair[0] != pair[1])
        chosen = list(dict.fromkeys(n for pair in mistakes for n in pair))[:12]

    def shade(label: int, predicted: int) -> float:
        part = counts[label, predicted] / (classes[label]["recall_samples"] or 1)
        return round(0.55 * (part if label == predicted else math.sqrt(part)), 3)

    return {
        "names": [classes[n]["name"] for n in chosen],
        "rows": [[(counts[a, b], shade(a, b)) for b in chosen] for a in chosen],
    }
