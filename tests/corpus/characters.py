"""Random characters, and the ways in which people type them."""

import string

ALNUM = string.ascii_letters + string.digits
URL_SAFE = ALNUM + "-_"
UPPER = string.ascii_uppercase + string.digits
HEX = "0123456789abcdef"
_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


def chars(rng, alphabet, count):
    return "".join(rng.choices(alphabet, k=count))


def digits(rng, count):
    return chars(rng, string.digits, count)


def number(rng, count):
    return str(rng.randrange(10 ** (count - 1), 10**count))


def grouped(text, sizes, separator):
    """Returns the text in groups of these sizes. What the sizes leave over is the last group."""
    groups = []
    for size in sizes:
        groups.append(text[:size])
        text = text[size:]
    return separator.join(filter(None, [*groups, text]))


def full_width(text):
    return text.translate(_FULL_WIDTH)
