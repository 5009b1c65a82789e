"""Failures that users read as one plain message, and the exit code of each."""


class SoyOpsError(Exception):
    """A failure with a known cause."""

    exit_code = 1


class InputError(SoyOpsError):
    """Something that the user can mend. The message gives the file, the cause and the remedy."""

    exit_code = 2


class GateError(SoyOpsError):
    """The gate said no."""

    exit_code = 3
