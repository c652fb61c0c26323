"""Gets the price list, which is exported once for each installation and kept in the user's cache."""

import hashlib
import logging
import os
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from proxy.features.quotas.pricing.price_list import PriceList

log = logging.getLogger(__name__)

_EXPORT = Path(__file__).with_name("export.py")
_EXPORT_TIMEOUT = 60


def load() -> PriceList:
    """Returns the price list, or an empty one on failure. It blocks for about a second if not cached."""
    with suppress(OSError, ValueError, RuntimeError):
        return PriceList(_cache_file().read_bytes())
    try:
        # -P keeps the script's neighbours from hiding modules of their names.
        command = [sys.executable, "-P", str(_EXPORT)]
        exported = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=_EXPORT_TIMEOUT
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        log.error("genai-prices cannot be read, so only a model with a `price` has one: %s", error)
        return PriceList()
    with suppress(OSError, RuntimeError):
        file = _cache_file()
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_bytes(exported)
        draft.replace(file)
    return PriceList(exported)


def _cache_file() -> Path:
    """Returns the cache's path, which changes with the library and the export.

    It raises RuntimeError for a user without a home.
    """
    library = find_spec("genai_prices")
    if library is None or library.origin is None:
        raise FileNotFoundError
    stamp = f"{library.origin} {Path(library.origin).stat().st_ctime_ns}".encode() + _EXPORT.read_bytes()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return folder / "sidegate" / f"prices-{hashlib.sha256(stamp).hexdigest()[:16]}.txt"
