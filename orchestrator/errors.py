"""Errors that are an operator's to mend. Each is shown as its message alone, never as a traceback."""


class RechainError(Exception):
    pass


class OrderNotPermitted(RechainError):
    pass


class Refused(RechainError):
    """The request is sound, but carrying it out now would do harm or pass a limit."""


class NotConfirmed(RechainError):
    """A switch is away, or refused a rule."""
