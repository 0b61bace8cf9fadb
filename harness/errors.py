"""The errors that reach users as one message."""


class UsageError(Exception):
    """The request itself is wrong. It is printed without a traceback, and the exit status is 2."""


class Unsupported(Exception):
    """An implementation does not offer what a case needs. That is not a failure."""
