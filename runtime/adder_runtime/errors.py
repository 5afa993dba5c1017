"""The two kinds of failure that a user can act on. Anything else is a fault of ours."""


class InputError(Exception):
    """A file, an argument or the environment cannot be used. The message names the cause."""


class MissingSplitError(InputError):
    """The data is sound, but has no labelled split of the kind that was asked for."""


class CheckError(Exception):
    """The work ran, and its result failed a check."""
