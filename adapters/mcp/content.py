"""Writes a file that an HTTP tool returned as an MCP content block."""

from adapters.json_text import JsonObject

_UNKNOWN = "application/octet-stream"


def is_file_type(content_type: str) -> bool:
    """Returns whether the type is a file's, even if its bytes are text. A model reads SVG only as text."""
    media_type = _media_type(content_type)
    is_media = media_type.startswith(("image/", "audio/", "video/")) and not media_type.endswith("+xml")
    return is_media or media_type == "application/pdf"


def file_block(content_type: str, encoded: str, uri: str) -> JsonObject:
    """Returns an image or audio block, or else an embedded resource at `uri`. `encoded` is base64."""
    media_type = _media_type(content_type)
    kind = media_type.partition("/")[0]
    if kind in ("image", "audio"):
        return {"type": kind, "data": encoded, "mimeType": media_type}
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media_type, "blob": encoded}}


def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower() or _UNKNOWN
