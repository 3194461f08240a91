"""A refusal, ahead of time, of work that cannot fit in memory."""

import os

from gmcjax.errors import GmcjaxError


def check_memory(needed: float, what: str, remedy: str) -> None:
    if not hasattr(os, "sysconf"):  # Windows, which raises MemoryError instead of overcommitting.
        return
    if needed > (total := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise GmcjaxError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and this machine has "
            f"{total / 1e9:,.1f} GB. {remedy}"
        )
