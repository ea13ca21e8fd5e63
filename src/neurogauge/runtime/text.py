"""Make names from files and models safe to show."""


def printable(text: object) -> str:
    """Spell out control characters, so that a name cannot steer the terminal."""
    return "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode() for char in str(text)
    )
