"""Makes names for tools and schemas that every model API accepts."""

import re
import unicodedata
import zlib
from collections.abc import Container
from itertools import count

MAX_NAME = 64
"""The longest name of a tool, which is OpenAI's limit for a function's."""
MAX_DOMAIN = 32
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*|[0-9]+")


def snake_case(text: str) -> str:
    """Returns the text's ASCII letters and digits in snake_case, after accents are taken off."""
    plain = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return "_".join(_WORD.findall(plain)).lower()


def unused(name: str, taken: Container[str]) -> str:
    """Returns the name, with a number after it if it is taken."""
    numbered = (f"{name}_{number}" for number in count(2))
    return name if name not in taken else next(each for each in numbered if each not in taken)


def schema_name(domain: str, title: str, taken: Container[str]) -> str:
    """Returns a name in `schemas`. The domain keeps two imports in one file apart."""
    return unused(f"{domain[:MAX_DOMAIN]}.{snake_case(title)[:80] or 'item'}", taken)


def tool_name(domain: str, operation_id: str, method: str, path: str, taken: Container[str]) -> str:
    """Returns an unused name for an operation's tool, in the form `domain.action`.

    Neither part holds a dot, so names that differ also differ when written with underscores.
    """
    # FastAPI adds this suffix.
    operation_id = operation_id.removesuffix(re.sub(r"\W", "_", path) + f"_{method.lower()}")
    # Of 查询订单V2 only `v2` would be left.
    is_latin = not any(unicodedata.category(each) == "Lo" for each in operation_id)
    from_route = snake_case(f"{method.lower()} {path.replace('{', ' by ')}")
    action = (is_latin and snake_case(operation_id)) or from_route
    name = unused(f"{domain}.{action}", taken)
    if len(name) <= MAX_NAME:
        return name
    # Long names often differ only at the end. A digest of the route holds from one import to the next.
    digest = zlib.crc32(f"{method} {path}".encode())
    shortened = (f"{name[: MAX_NAME - 7].rstrip('_')}_{each % 16**6:06x}" for each in count(digest))
    return next(each for each in shortened if each not in taken)
