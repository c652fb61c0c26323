"""Writes and edits `WWW-Authenticate` headers (RFC 9110, section 11.6.1)."""

import re

_PARAMETER = re.compile(
    r"""([\w!#$%&'*+.^`|~-]+)[ \t]*=[ \t]*("(?:[^"\\]|\\.)*"|[^\s,"]*)|"(?:[^"\\]|\\.)*"|\w+"""
)
"""A parameter, or else a whole string or word, so that no parameter is found inside one."""
_METADATA = "resource_metadata"


def bearer_challenge(**parameters: str) -> str:
    """Returns a challenge with those of the parameters that have a value."""
    return "Bearer " + ", ".join(f"{name}={_quoted(value)}" for name, value in parameters.items() if value)


def with_metadata_url(header: str, url: str) -> str:
    """Returns the header with this URL in place of any that it names. All else stays as it is."""
    return _PARAMETER.sub(
        lambda match: f"{_METADATA}={_quoted(url)}" if (match[1] or "").lower() == _METADATA else match[0],
        header,
    )


def _quoted(value: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
