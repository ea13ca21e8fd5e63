"""The ranking of feature maps in the terminal."""

from rich.console import Console

from neurogauge.report.elements import (
    bar,
    describe,
    plural,
    print_facts,
    print_note,
    print_table,
    setup_facts,
    share,
)
from neurogauge.results.maps import MapRanking


def show_ranking(console: Console, ranking: MapRanking, top: int, with_setup: bool = True) -> None:
    if with_setup:
        _show_setup(console, ranking)
    shown = ranking.top(top)
    largest = max(entry.fvs for entry in shown) or 1
    rows = (
        (
            str(rank),
            entry.layer,
            str(entry.channel),
            f"{entry.fvs:.4g}",
            bar(console, entry.fvs / largest),
        )
        for rank, entry in enumerate(shown, 1)
    )
    title = f"The {len(shown):,} most vulnerable of {plural(len(ranking.maps), 'feature map')}"
    print_table(console, title, (">#", "Layer", ">Channel", ">FVS", ""), rows)
    print_note(console, "FVS is a map's mean squared change when the input is mutated.")
    if constant := sum(entry.constant for entry in ranking.maps):
        print_note(console, f"{plural(constant, 'map')} stayed constant under every mutation.")


def _show_setup(console: Console, ranking: MapRanking) -> None:
    names = ", ".join(mutation.partition("=")[0] for mutation in ranking.mutations)
    effects = [f"severity {ranking.severity:g}"]
    if ranking.mutated_accuracy is not None:
        effects.append(f"accuracy {ranking.mutated_accuracy:.2%}")
    if ranking.changed is not None:
        effects.append(f"{share(ranking.changed)} of predictions change")
    facts = setup_facts(ranking.setup, plural(len(ranking.maps), "feature map"))
    facts += [("Data", describe(ranking.tally)), ("Mutated", f"{names}: {', '.join(effects)}")]
    print_facts(console, facts)
