"""An audit as one HTML file, which asks nothing of the network."""

import base64
import hashlib
import re
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from neurogauge.report import words
from neurogauge.report.findings import findings
from neurogauge.report.html import charts
from neurogauge.report.terminal.elements import setup_facts
from neurogauge.results.audit import Audit
from neurogauge.results.changes import Changes, robust
from neurogauge.results.setup import Setup

MARK = '<meta name="generator" content="neurogauge">'
_PICTURE = re.compile(r"data:image/(png|jpeg);base64,[\w+/=]+")
_SECTIONS = {
    "accuracy": ("accuracy", "Accuracy"),
    "tolerance": ("tolerance", "Tolerance"),
    "fuzz": ("failures", "Failures"),
    "maps": ("maps", "Feature maps"),
    "coverage": ("coverage", "Coverage"),
    "select": ("selection", "To label"),
    "repair": ("repair", "Repair"),
}


def page(audit: Audit, changes: Changes | None) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {
        "share": words.share,
        "amount": words.amount,
        "points": words.points,
        "picture": lambda uri: uri if _PICTURE.fullmatch(uri) else "data:,",
    }
    style, script = (
        (files(__package__) / "templates" / name).read_text("utf-8")
        for name in ("page.css", "page.js")
    )
    shared = {"words": words, "charts": charts, "audit": audit, "results": audit.results}
    environment.globals |= shared
    text = environment.get_template("page.html").render(
        mark=Markup(MARK),
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        facts=setup_facts(Setup.from_dict(audit.header)),
        findings=findings(audit),
        changes=changes,
        robust=robust,
        verdicts=list(dict.fromkeys([*audit.verdicts, *(changes.verdicts if changes else ())])),
        sections={step: names for step, names in _SECTIONS.items() if step in audit.results},
    )
    return text.lstrip()
