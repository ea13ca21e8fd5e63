"""Refuse a folder of Pascal VOC's that holds several splits."""

from pathlib import Path

from neurogauge.data.readers.layouts import Layout, only_split, subfolders
from neurogauge.runtime.files import read_text


def require_one_image_set(name: str, layout: Layout, task: str) -> None:
    """`task` is the folder in ImageSets/ whose lists divide these labels into splits."""
    holders = subfolders(layout.root, ("imagesets",))
    folders = [one for holder in holders for one in subfolders(holder, (task, "main"))]
    files = sorted(folders[0].glob("[!.]*.txt")) if folders else []
    splits: dict[frozenset[str], Path] = {}
    for file in files:
        is_of_a_class = any(file.name.endswith(f"_{other.name}") for other in files)
        if not is_of_a_class and (words := frozenset(read_text(file).split())):
            splits.setdefault(words, file)
    if splits:
        only_split(Path(name), list(splits.values()))
