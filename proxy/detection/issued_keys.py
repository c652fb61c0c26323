"""The shape of a key that Sidegate issues. Only its hash is kept, so it can be found only by its shape."""

import re

PREFIX = "sg-issued-"
KEY_LENGTH = 52
IN_TEXT = re.compile(f"{PREFIX}[a-z2-7]{{{KEY_LENGTH}}}")
PREFIX_IN_BYTES = PREFIX.encode()
IN_BYTES = re.compile(IN_TEXT.pattern.encode())
