"""Results that show themselves in a notebook."""

from importlib import import_module


class Shown:
    def _repr_html_(self) -> str:
        # The one upward call in the package. It is made by name, and only by a notebook.
        html: str = import_module("neurogauge.report.html.notebook").as_html(self)
        return html
