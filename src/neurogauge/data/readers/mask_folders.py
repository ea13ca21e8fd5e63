"""A folder of masks beside a folder of images."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from neurogauge.data.readers.annotated import AnnotatedFiles
from neurogauge.data.readers.class_lists import find_class_list, read_class_list
from neurogauge.data.readers.file_names import is_image
from neurogauge.data.readers.layouts import Layout, by_stem
from neurogauge.runtime.errors import InputError, listing

MASK_FOLDERS = ("masks", "mask", "segmentationclass", "annotations", "ann_dir", "labels", "gt")
_SUFFIX = re.compile(r"[-_.](mask|seg|segmentation|labels?|labelids|gt|anno?|l)$", re.IGNORECASE)


class MaskFiles(AnnotatedFiles):
    annotated = "masks"

    def __init__(self, name: str, masks: Mapping[str, str], names: tuple[str, ...] | None) -> None:
        """`masks` are by their image."""
        super().__init__(name, sorted(masks))
        self._masks, self.stated_classes = masks, names

    def _annotation(self, index: int) -> Path:
        return Path(self._masks[self.paths[index]])


def open_masks(name: str, layout: Layout, images: Mapping[str, str] | None = None) -> MaskFiles:
    """`images` are by their stem, and by default all that the layout has."""
    every = layout.images_by_stem()
    found: dict[str, list[str]] = defaultdict(list)
    for stem, mask in by_stem(filter(is_image, layout.label_files), layout.labels).items():
        found[stem if stem in every else _SUFFIX.sub("", stem)].append(mask)
    if images is None:
        kept = {stem: image for stem, image in every.items() if stem in found}
        images = kept if layout.from_labels and kept else every
    if missing := [stem for stem in images if stem not in found]:
        some = f", or name {layout.labels} as the data, to use only the images that have one"
        raise InputError(
            f"There is no mask for {listing((images[stem] for stem in missing), 3)}. Add "
            f"{layout.labels / missing[0]}.png{some if len(missing) < len(images) else ''}."
        )
    for stem, image in images.items():
        if len(found[stem]) > 1:
            raise InputError(f"The mask of {image} could be {listing(found[stem])}. Keep only one.")
    names = read_class_list(find_class_list(layout.nearby()))
    return MaskFiles(name, {image: found[stem][0] for stem, image in images.items()}, names)
