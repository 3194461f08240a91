"""The errors and warnings that users can cause."""


class GmcjaxError(ValueError):
    """Bad input. The message says where, what is wrong, and what would work."""


class SpecError(GmcjaxError):
    """A spec that cannot be used as written."""


class TableError(GmcjaxError):
    """A table that cannot be used as it is."""


class GmcjaxWarning(UserWarning):
    """A result that needs care."""


class ConvergenceWarning(GmcjaxWarning):
    """A result whose verdict is negative, or that rests on too few independent draws."""
