"""The command line. It holds no numerics."""

from dynsys.cli.commands import main

__all__ = ["main"]
