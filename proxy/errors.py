"""What a person must put right, as opposed to a bug or a refused call."""


class OperatorError(Exception):
    """Its message says what to change. A command that it reaches ends with that message and status 1."""
