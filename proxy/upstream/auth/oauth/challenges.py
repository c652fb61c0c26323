"""Reads the challenge with which a server refuses a bearer token (RFC 6750, section 3)."""

import re
from urllib.request import parse_http_list

MAX_SCOPES = 100
_SCOPE = re.compile(r"[!#-\[\]-~]{1,256}")
_PARAMETER = re.compile(r'(?:([\w-]+) +)?([\w-]+) *= *"?(.*?)"?', re.ASCII)
_MAX_CHALLENGE = 8192


def bearer_parameters(challenge: str) -> dict[str, str]:
    """Returns the parameters of the Bearer challenge in a WWW-Authenticate header, which may have several."""
    found: dict[str, str] = {}
    scheme = ""
    for item in parse_http_list(challenge[:_MAX_CHALLENGE]):
        match = _PARAMETER.fullmatch(item)
        scheme = ((match[1] or scheme) if match else item).lower()
        if match and scheme == "bearer":
            found.setdefault(match[2].lower(), match[3])
    return found


def scopes_in(*texts: object) -> list[str]:
    """Returns the well-formed scopes in these texts, each once, and no more than `MAX_SCOPES`."""
    words = (word for text in texts if isinstance(text, str) for word in text.split())
    return list(dict.fromkeys(filter(_SCOPE.fullmatch, words)))[:MAX_SCOPES]
