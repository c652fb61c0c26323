"""Estimates a request's size in tokens, without a tokenizer."""

import string
from typing import Any

from adapters.json_text import JsonObject
from proxy.routing import prompt

# Each byte of UTF-8 is common (a small letter, a space, or the start of a letter of another alphabet), rare
# (a capital, a digit, a mark, or the start of a Chinese character), or the rest of a character. On English,
# Python, JavaScript, JSON, numbers, Chinese and Russian, these weights give 70 to 97% of o200k_base's count.
_COMMON = (string.ascii_lowercase + " \t").encode() + bytes(range(0xC0, 0xE0))
_CONTINUING = bytes(range(0x80, 0xC0))
_COMMON_PER_TOKEN = 6.0
_RARE_PER_TOKEN = 2.3
_INDENT = b"    "

_NAMING_A_FILE = frozenset({"file_id", "file_url", "fileData", "file_data", "video_url", "audio"})
_IMAGE_PARTS = ("image", "image_url", "input_image", "computer_screenshot")


def fewest_tokens(request: Any) -> int:
    """Returns a low estimate of the tokens in a request's text."""
    text = " ".join(prompt.texts_in(request)).encode(errors="replace").translate(None, _CONTINUING)
    rare = len(text.translate(None, _COMMON))
    common = len(text) - rare - (len(_INDENT) - 1) * text.count(_INDENT)
    return round(common / _COMMON_PER_TOKEN + rare / _RARE_PER_TOKEN)


def count_files(request: Any) -> tuple[int, int]:
    """Returns how many images its messages hold or name, and how many sounds, videos and documents."""
    are_images = [
        _is_image(part, member)
        for part, key, member in prompt.members_of_parts(request)
        if member and (key in prompt.HOLDING_A_FILE or key in _NAMING_A_FILE)
    ]
    return are_images.count(True), are_images.count(False)


def _is_image(part: JsonObject, file: Any) -> bool:
    media_type = file.get("mimeType") or file.get("mime_type") if isinstance(file, dict) else None
    return part.get("type") in _IMAGE_PARTS or str(media_type).startswith("image/")
