"""Layers, profiles and coverage in the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from neurogauge.report.terminal.elements import (
    bar,
    describe,
    print_facts,
    print_note,
    print_table,
    print_verdict,
    setup_facts,
    text,
)
from neurogauge.report.words import amount, dimensions, plural, share, verdict_in_words
from neurogauge.results.coverage import Coverage
from neurogauge.results.gates import Verdict
from neurogauge.results.profile import Profile
from neurogauge.results.setup import Setup

_COUNTED = {
    "kmnc": "range sections hit",
    "nbc": "range ends passed",
    "snac": "neurons above range",
    "tknc": "neurons in a top k",
    "tknp": "distinct patterns",
    "tknp-ordered": "distinct patterns",
    "nc": "neurons activated",
    "nlc": "spread of the neuron values",
    **dict.fromkeys(("lsc", "dsc", "mdsc"), "buckets of surprise hit"),
}


def show_layers(console: Console, setup: Setup) -> None:
    print_facts(console, setup_facts(setup))
    rows = (
        (layer.name, layer.kind, layer.operation, dimensions(layer.shape), amount(layer.neurons))
        for layer in setup.layout.layers
    )
    print_table(console, "", ("Layer", "Kind", "Operation", ">Shape", ">Neurons"), rows)


def show_profile(console: Console, profile: Profile) -> None:
    print_facts(console, [*setup_facts(profile.setup), ("Train", describe(profile.tally))])
    rows = (
        (
            row["name"],
            amount(row["neurons"]),
            amount(row["constant"]),
            *(f"{row[end]:.4g}" for end in ("low", "high")),
        )
        for row in profile.to_dict()["layers"]
    )
    print_table(console, "", ("Layer", ">Neurons", ">Constant", ">Lowest", ">Highest"), rows)


def show_coverage(console: Console, coverage: Coverage) -> None:
    facts = setup_facts(coverage.setup)
    if coverage.basis:
        facts.append(("Train", describe(coverage.basis.tally)))
    several = len(coverage.suites) > 1
    for number, suite in enumerate(coverage.suites, 1):
        facts.append((f"Test {number}" if several else "Test", describe(suite.tally)))
    print_facts(console, facts)

    rows: list[Sequence[str | Text]] = []
    for name, score in coverage.scores.items():
        counted = _COUNTED.get(name.partition("@")[0], "")
        value = text(_value(coverage, name, score.value), "bold")
        if score.total is None:
            rows.append((name, value, "", counted))
        else:
            detail = f"{amount(score.covered)} of {amount(score.total)} {counted}"
            rows.append((name, value, bar(console, score.value), detail))
    title = "Coverage of all suites together" if several else "Coverage"
    print_table(console, title, ("Criterion", ">Value", "", ""), rows)
    if several:
        _show_suites(console, coverage)
    _show_by_layer(console, coverage)


def show_verdicts(console: Console, verdicts: Sequence[Verdict]) -> None:
    if verdicts:
        console.print()
    for verdict in verdicts:
        print_verdict(console, verdict.passed, verdict_in_words(verdict))


def _value(coverage: Coverage, criterion: str, value: float | None, signed: bool = False) -> str:
    if value is None:
        return ""
    return (amount if coverage.scores[criterion].total is None else share)(value, signed)


def _in_groups(console: Console, names: Sequence[str], used: int) -> Iterator[list[str]]:
    """As many criteria at a time as fit beside `used` columns of text."""
    group: list[str] = []
    for name in names:
        if group and used + sum(max(len(n), 7) + 2 for n in (*group, name)) > console.width:
            yield group
            group = []
        group.append(name)
    if group:
        yield group


def _show_suites(console: Console, coverage: Coverage) -> None:
    title = "Each suite alone, and what it adds to those before it"
    for names in _in_groups(console, list(coverage), 16):
        rows = []
        for number, suite in enumerate(coverage.suites, 1):
            alone = (_value(coverage, name, suite.coverage[name]) for name in names)
            rows.append([f"Test {number} alone", *alone])
            if number > 1:
                adds = (_value(coverage, name, suite.adds[name], signed=True) for name in names)
                rows.append([f"Test {number} adds", *adds])
        print_table(console, title, ["Suite", *(f">{name}" for name in names)], rows)
        title = ""


def _show_by_layer(console: Console, coverage: Coverage) -> None:
    layers, title = coverage.layout.layers, "By layer"
    criteria = [name for name, score in coverage.scores.items() if score.layers]
    for names in _in_groups(console, criteria, max(len(layer.name) for layer in layers) + 10):
        rows = []
        for layer in layers:
            values = coverage.of_layer(layer.name)
            cells = (_value(coverage, name, values.get(name)) for name in names)
            rows.append([layer.name, amount(layer.neurons), *cells])
        print_table(console, title, ["Layer", ">Neurons", *(f">{name}" for name in names)], rows)
        title = ""
    constant = coverage.basis.constant if coverage.basis else {}
    if places := [f"{count:,} in {name}" for name, count in constant.items() if count]:
        print_note(
            console,
            f"{plural(sum(constant.values()), 'neuron')} stayed constant on the training data "
            f"({', '.join(places)}). A constant neuron has no section that a test can hit.",
        )
