"""The error by which a command fails."""

from proxy.errors import OperatorError


class CommandError(OperatorError):
    """A fault in a command's arguments, or in what the command found. It is printed, and the status is 1."""
