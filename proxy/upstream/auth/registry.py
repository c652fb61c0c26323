"""Finds the authentication types in the package `types`, for the configuration's schema."""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, get_args

from pydantic import Field, SecretStr

from proxy.upstream.auth import types
from proxy.upstream.auth.base import Auth


def _discover() -> Iterator[tuple[str, type[Auth]]]:
    for found in pkgutil.iter_modules(types.__path__, f"{types.__name__}."):
        for member in vars(importlib.import_module(found.name)).values():
            if isinstance(member, type) and issubclass(member, Auth) and member.__module__ == found.name:
                (name,) = get_args(member.model_fields["type"].annotation)
                yield name, member


def _holds_secret(annotation: object) -> bool:
    return annotation is SecretStr or any(map(_holds_secret, get_args(annotation)))


AUTH_TYPES = dict(sorted(_discover(), key=lambda each: (each[0] != "bearer", each[0])))
"""Each type by its name, in the order of messages and the reference: the commonest, then alphabetical."""

AUTH_SECRET_KEYS = frozenset(
    key
    for each in AUTH_TYPES.values()
    for key, field in each.model_fields.items()
    if _holds_secret(field.annotation)
)
"""The keys under `auth` whose values are secrets."""

if TYPE_CHECKING:
    AnyAuth = Auth
else:
    AnyAuth = Annotated[reduce(or_, AUTH_TYPES.values()), Field(discriminator="type")]
    """The type of an `auth` section, whose `type` chooses the class."""
