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
_PATIENCE = 60


def load() -> PriceList:
    """It blocks, for about a second if nothing is cached. A list that cannot be had is an empty one."""
    with suppress(OSError, ValueError, RuntimeError):
        return PriceList(_cache_file().read_bytes())
    try:
        # -P keeps the script's neighbours from hiding modules of their names.
        command = [sys.executable, "-P", str(_EXPORT)]
        exported = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=_PATIENCE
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
    """Its name changes with the library and with the export. Raises RuntimeError without a home."""
    library = find_spec("genai_prices")
    if library is None or library.origin is None:
        raise FileNotFoundError
    stamp = f"{library.origin} {Path(library.origin).stat().st_ctime_ns}".encode() + _EXPORT.read_bytes()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return folder / "sidegate" / f"prices-{hashlib.sha256(stamp).hexdigest()[:16]}.txt"
