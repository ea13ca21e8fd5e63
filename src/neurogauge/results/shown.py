"""Results that show themselves in a notebook."""

from importlib import import_module
from typing import ClassVar


class Shown:
    _drawn_by: ClassVar[str] = "neurogauge.report.html.notebook"  # A module with an `as_html`.

    def _repr_html_(self) -> str:
        # The one upward call in the package. It is made by name, and only by a notebook.
        html: str = import_module(self._drawn_by).as_html(self)
        return html
