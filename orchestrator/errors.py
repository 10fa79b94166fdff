"""Errors that are an operator's to mend. Each is shown as its message alone, never as a traceback."""


class RechainError(Exception):
    http_status = 503
    exit_code = 1


class NotFound(RechainError):
    http_status = 404


class NotPermitted(RechainError):
    """What is asked for makes no sense with this config."""

    http_status = 422


class Refused(RechainError):
    """The request is sound, but carrying it out now would do harm or pass a limit."""

    http_status = 409


class NotConfirmed(RechainError):
    """A switch is away, or refused a rule."""


class Unreachable(RechainError):
    exit_code = 3


class Unauthorised(RechainError):
    exit_code = 4
