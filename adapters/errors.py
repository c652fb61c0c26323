"""Why bytes could not be read. The proxy decides whose fault that is."""


class Unreadable(Exception):
    """The message names the cause and never quotes a value."""


class Malformed(Unreadable):
    """Broken, or open to more than one reading."""


class TooLarge(Unreadable):
    """Past a stated bound."""


class UnsupportedEncoding(Unreadable):
    """In a content coding, character set or media type that cannot be inspected."""
