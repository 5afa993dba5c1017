"""The two kinds of failure that a user can act on. Anything else is a fault of ours."""


class InputError(Exception):
    """A file, an argument or the environment cannot be used. The message names the cause."""


class CheckError(Exception):
    """The work ran, and its result failed a check."""
