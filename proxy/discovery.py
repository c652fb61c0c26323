"""Finds the files that features and apps provide by convention, so that no list has to name them.

Each folder in `proxy/features` and `proxy/apps` may have a `config.py`, a `cli.py` and so on. The code that
needs one kind of module asks for it by name, and imports no feature itself.
"""

from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

_ROOT = Path(__file__).parent
_LAST = 1000


@cache
def _folders() -> list[Path]:
    found = (each for parent in ("features", "apps") for each in sorted((_ROOT / parent).iterdir()))
    return [each for each in found if not each.name.startswith(("_", "."))]


def files(name: str) -> list[Path]:
    """Returns the file of this name in each feature and app that has one."""
    return [folder / name for folder in _folders() if (folder / name).is_file()]


@cache
def modules(name: str) -> tuple[ModuleType, ...]:
    """Imports and returns the module or package of this name in each feature and app that has one.

    They are sorted by `order_of`, and then features come before apps, each in alphabetical order.
    """
    found = (
        import_module(f"proxy.{folder.parent.name}.{folder.name}.{name}")
        for folder in _folders()
        if (folder / f"{name}.py").is_file() or (folder / name / "__init__.py").is_file()
    )
    return tuple(sorted(found, key=order_of))


@cache
def members(name: str, member: str) -> tuple[Any, ...]:
    """Returns the function or constant `member` from each of `modules(name)` that defines it."""
    return tuple(getattr(module, member) for module in modules(name) if hasattr(module, member))


def order_of(module: ModuleType) -> int:
    """Returns the module's `ORDER`, a number below 1000. A module without one comes after the others."""
    return getattr(module, "ORDER", _LAST)
