"""The gmcjax command."""

from gmcjax.cli.program import main

__all__ = ["main"]
