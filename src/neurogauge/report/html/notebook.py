"""Results as HTML, for a notebook."""

import html
import io
from collections.abc import Callable
from functools import partial
from typing import Any

from rich.console import Console

from neurogauge.report.terminal.attacks import show_attack
from neurogauge.report.terminal.coverage import show_coverage, show_layers, show_profile
from neurogauge.report.terminal.fuzzing import show_fuzzing, show_replay
from neurogauge.report.terminal.maps import show_ranking
from neurogauge.report.terminal.repair import show_repair
from neurogauge.report.terminal.selection import show_comparison, show_selection

_RENDERERS: dict[str, Callable[[Console, Any], None]] = {
    "Adversarial": show_attack,
    "Comparison": show_comparison,
    "Coverage": show_coverage,
    "Fuzzing": show_fuzzing,
    "MapRanking": partial(show_ranking, top=10),
    "Profile": show_profile,
    "Repair": show_repair,
    "Replay": show_replay,
    "Selection": show_selection,
    "Setup": show_layers,
}
_BLOCK = '<pre style="font-family:monospace;line-height:1.25;overflow-x:auto">{code}</pre>'


def as_html(result: object) -> str:
    console = Console(
        file=io.StringIO(),
        record=True,
        width=110,
        force_jupyter=False,
        markup=False,
        highlight=False,
    )
    _RENDERERS[type(result).__name__](console, result)
    return console.export_html(inline_styles=True, code_format=_BLOCK)


def framed(document: str) -> str:
    """In a frame of its own, so that the page's styles and the notebook's never meet."""
    return (
        f'<iframe title="Audit" sandbox="allow-scripts" srcdoc="{html.escape(document)}" '
        'style="width:100%;height:720px;border:0"></iframe>'
    )
