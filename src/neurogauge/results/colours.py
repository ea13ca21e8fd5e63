"""The colour of each class in a drawn mask, and in its key."""

import colorsys

Colour = tuple[int, int, int]


def class_colours(count: int) -> list[Colour]:
    """Each is a golden angle from the last, so that neighbours differ."""
    shades = (colorsys.hsv_to_rgb((0.58 + 0.382 * n) % 1, 0.8, 1 - n % 3 / 6) for n in range(count))
    return [(int(255 * r), int(255 * g), int(255 * b)) for r, g, b in shades]
