"""What one call shows about the health of the service that it went to."""

import enum


class CallResult(enum.Enum):
    """The evidence that an attempt gives about the health of its upstream."""

    SUCCESS = enum.auto()
    FAILURE = enum.auto()
    NEUTRAL = enum.auto()
    """The result of the caller's own error, a hang-up, a 429, or a call that was never sent."""

    @classmethod
    def of_status(cls, status: int) -> "CallResult":
        if status < 400:
            return cls.SUCCESS
        return cls.NEUTRAL if status < 500 else cls.FAILURE
