"""The base class of every section of the configuration, and the field types that many sections share."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, ValidationInfo, model_validator

Count = Annotated[int, Field(gt=0)]
Tokens = Annotated[int, Field(gt=0)]
Money = Annotated[Decimal, Field(ge=0, le=10**12)]


def folder_of(info: ValidationInfo) -> Path:
    """Returns the folder of the configuration file that is being validated."""
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder


def beside_the_file(path: Path, info: ValidationInfo) -> Path:
    """Returns the path, resolved against the folder of the configuration file."""
    return folder_of(info) / path.expanduser()


FilePath = Annotated[Path, AfterValidator(beside_the_file)]


class Section(BaseModel):
    """An immutable group of keys. An unknown key is an error, and no error quotes a value."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _blanks_take_defaults(cls, given: Any) -> Any:
        """Drops each known key that has no value, so that it takes its default.

        An unknown key is kept and refused, because YAML reads `{level:read_only}` as one key without a value.
        """
        if not isinstance(given, dict):
            return {} if given is None else given
        return {
            key: value for key, value in given.items() if value is not None or key not in cls.model_fields
        }

    def overlaid(self, own: Self | None) -> Self:
        """Returns a copy of this section in which the keys that `own` sets replace this section's."""
        if own is None or not own.model_fields_set:
            return self
        return self.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})

    @property
    def stores_tokens(self) -> bool:
        """Whether this section makes Sidegate store tokens, for which a fleet must have `state.key`."""
        return False

    def secrets(self) -> Iterable[str]:
        """Returns the secrets in this section and those below it, which no record or log line may hold.

        These are the values of the type `Secret`. A section that holds a secret in another form adds it.
        """
        return list(_secrets_in(dict(self)))


def _secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, Section):
        yield from value.secrets()
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _secrets_in(member)
