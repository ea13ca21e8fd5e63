"""Settings and changes in plain words, for the terminal and the page alike."""

import re
from collections.abc import Mapping
from typing import Any

_PART = re.compile(r"(.+)=(-?[\d.]+(?:e-?\d+)?)(.*)")
_PHRASES = {
    "rotate": ("rotated {}° left", "rotated {}° right"),
    "shear": ("sheared {}° right", "sheared {}° left"),
    "shift.x": ("moved {}{} right", "moved {}{} left"),
    "shift.y": ("moved {}{} down", "moved {}{} up"),
}
_FACTORS = {
    "scale": ("{}% larger", "{}% smaller"),
    "contrast": ("{}% more contrast", "{}% less contrast"),
    "brightness": ("{}% brighter", "{}% darker"),
}


def change_in_words(change: str) -> str:
    """`rotate=-7.12deg scale=1.04` is "rotated 7.1° right, 4% larger"."""
    return ", ".join(map(_part_in_words, change.split()))


def _part_in_words(part: str) -> str:
    if (match := _PART.fullmatch(part)) is None:
        return "rounded to 8 bits" if part == "rounding" else part
    name, amount, unit = match[1], float(match[2]), match[3]
    if name == "eps":
        return f"pixels changed by up to {amount:g}/255"
    if name in _PHRASES:
        return _PHRASES[name][amount < 0].format(_short(abs(amount)), unit)
    if name in _FACTORS:
        return _FACTORS[name][amount < 1].format(_short(100 * abs(amount - 1)))
    return (
        f"{_short(100 * amount)}% blurred" if name == "blur" else f"{name} {_short(amount)}{unit}"
    )


def _short(number: float) -> str:
    return f"{float(f'{number:.2g}'):g}"


def space_in_words(settings: Mapping[str, Any]) -> str:
    if settings["space"] == "linf":
        return f"each pixel within {settings['eps']:.4g} of the seed's"
    names = ", ".join(family.partition("=")[0] for family in settings["mutations"])
    return f"{names}, together, up to severity {settings['severity']:g}"


def points(change: float) -> str:
    return f"{100 * change:+.1f}"
