"""The errors for bytes that cannot be read. The proxy decides whose fault each one is."""


class Unreadable(Exception):
    """A body or an event that cannot be inspected. The message names the cause, and never quotes a value."""


class Malformed(Unreadable):
    """The input is broken, or two parsers could read it differently."""


class TooLarge(Unreadable):
    """The input exceeds a documented bound."""


class UnsupportedEncoding(Unreadable):
    """The input is in a content coding, character set or media type that cannot be inspected."""
