"""A stored profile."""

from neurogauge.results.formats import container, records
from neurogauge.results.profile import Profile
from neurogauge.runtime.files import StrPath


def arrays_of(profile: Profile) -> container.Arrays:
    own: container.Arrays = {
        "low": profile.low,
        "high": profile.high,
        "mean": profile.mean,
        "std": profile.std,
    }
    return {**own, **container.flatten("learned", profile.learned)}


def write_profile(profile: Profile, path: StrPath) -> None:
    header = {
        **records.write_setup(profile.setup),
        "tally": records.write_tally(profile.tally),
        "margin": profile.margin,
        "classes": profile.classes,
        "learned": list(profile.learned),
    }
    container.write(path, "profile", header, arrays_of(profile))


def read_profile(path: StrPath) -> Profile:
    with container.read(path, "profile") as (header, arrays):
        return Profile(
            setup=records.read_setup(header),
            tally=records.read_tally(header["tally"]),
            low=arrays["low"],
            high=arrays["high"],
            mean=arrays["mean"],
            std=arrays["std"],
            margin=header["margin"],
            classes=records.as_tuple(header["classes"]),
            learned=container.unflatten("learned", header["learned"], arrays),
        )
