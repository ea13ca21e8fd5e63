"""The command line: parse, call, print. Torch is imported only once a command runs."""

from neurogauge.cli.app import main

__all__ = ["main"]
