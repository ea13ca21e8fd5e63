"""One failure that fuzzing found, as a row of a corpus's `cases.csv`."""

from dataclasses import dataclass, field
from typing import Any

COLUMNS = ("path", "label", "predicted", "seed", "seed_hash", "change", "size", "shrunk")

Answer = int | tuple[float, ...]  # A class number, or a regression's outputs.


@dataclass(frozen=True)
class Case:
    path: str  # Within the corpus.
    label: Answer
    predicted: Answer
    seed: int  # A position in the data that was fuzzed.
    seed_hash: str  # Of the seed's pixels.
    change: str  # As `rotate=7.1deg contrast=1.04`, or `eps=3/255`.
    size: float  # The sum of the change's parts, each as a share of the most that was allowed.
    shrunk: bool
    # Columns that a user has added, which a resumed search keeps.
    notes: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def outcome(self) -> int:
        """The wrong class. Of a regression: 1 or 2 if its first output is too low or high, ..."""
        if isinstance(self.predicted, int):
            return self.predicted
        assert isinstance(self.label, tuple)
        errors = [given - true for given, true in zip(self.predicted, self.label, strict=True)]
        worst = max(range(len(errors)), key=lambda output: abs(errors[output]))
        return 1 + 2 * worst + (errors[worst] > 0)

    @property
    def key(self) -> tuple[int, int]:
        """What makes a failure distinct."""
        return self.seed, self.outcome

    @property
    def id(self) -> str:
        """What a baseline knows it by, wherever the corpus lies and however it is ordered."""
        return f"{self.seed_hash}/{self.outcome}"

    @property
    def mutations(self) -> tuple[str, ...]:
        names = (part.partition("=")[0] for part in self.change.split())
        return tuple(dict.fromkeys(name.partition(".")[0] for name in names))

    def fault(self, classes: tuple[str, ...] | None) -> str:
        """The fault type, in words."""
        if isinstance(self.label, int):
            return f"{spell(self.label, classes)} → {spell(self.predicted, classes)}"
        output, high = divmod(self.outcome - 1, 2)
        return f"output {output} " * (len(self.label) > 1) + ("too high" if high else "too low")

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in COLUMNS}
        return {k: list(v) if isinstance(v, tuple) else v for k, v in fields.items()}


def as_answer(value: int | list[float]) -> Answer:
    return value if isinstance(value, int) else tuple(float(f"{part:.9g}") for part in value)


def spell(answer: Answer, classes: tuple[str, ...] | None) -> str:
    if isinstance(answer, tuple):
        return " ".join(f"{part:.4g}" for part in answer)
    return classes[answer] if classes and answer < len(classes) else str(answer)
