"""LabelMe's JSON files that lie apart from their images, which each names as its imagePath."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from neurogauge.data.readers.folders import entries_in
from neurogauge.data.readers.label_files import read_json
from neurogauge.data.readers.label_formats import format_of
from neurogauge.data.readers.layouts import Layout, stem_under
from neurogauge.runtime.errors import InputError


@dataclass(frozen=True)
class _Pointed(Layout):
    pages: dict[str, str] = field(default_factory=dict)  # By their image.

    def labels_by_stem(self, suffix: str) -> dict[str, str]:
        return {stem_under(image, self.images): page for image, page in self.pages.items()}


def by_image_path(folder: Path) -> Layout | None:
    """None if the folder has no such files."""
    pages: dict[str, str] = {}
    for page in (entry.path for entry in entries_in(str(folder)) if entry.is_file()):
        if not page.lower().endswith(".json") or format_of(page) != "LabelMe's JSON":
            continue
        whole = read_json(Path(page))
        named = str(whole.get("imagePath") or "") if isinstance(whole, dict) else ""
        image = os.path.abspath(folder / named.replace("\\", "/"))  # noqa: PTH100
        if not Path(image).is_file():
            raise InputError(
                f"{page} is LabelMe's JSON, but no image of its name lies beside it, and none at "
                f"its imagePath, '{named}'. Put the image beside it."
            )
        if pages.setdefault(image, page) != page:
            raise InputError(f"{pages[image]} and {page} both label {image}. Keep only one.")
    if not pages:
        return None
    images = Path(os.path.commonpath([Path(image).parent for image in pages]))
    return _Pointed(images, folder, folder, pages=pages)
