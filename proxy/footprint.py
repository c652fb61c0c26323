"""Keeps the process small. It runs once in every pod."""

import ctypes
import gc
import importlib
import sys
from types import ModuleType

_OBJECTS_OF_MANY_CALLS = 5000


def tune_gc() -> None:
    """What start-up made lives on, and what calls in flight hold is no garbage, so neither is searched."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_OF_MANY_CALLS)


def give_back_memory() -> None:
    """glibc keeps what reading a configuration and compiling a policy have freed, some 10 MB."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def import_without(name: str, optional: str) -> ModuleType:
    """For a library that imports a heavy one whenever that is installed."""
    if optional in sys.modules:
        return importlib.import_module(name)
    sys.modules[optional] = None  # type: ignore[assignment]  # Importing it now fails.
    try:
        return importlib.import_module(name)
    finally:
        del sys.modules[optional]
