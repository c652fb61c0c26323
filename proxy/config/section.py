"""What every part of the configuration has in common."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator

Tokens = Annotated[int, Field(gt=0)]
Money = Annotated[Decimal, Field(ge=0, le=10**12)]


def folder_of(info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder


def beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return folder_of(info) / path.expanduser()


FilePath = Annotated[Path, AfterValidator(beside_the_file)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _blanks_take_defaults(cls, given: Any) -> Any:
        """Known keys only: YAML reads `{level:read_only}` as one unknown key without a value."""
        if not isinstance(given, dict):
            return {} if given is None else given
        return {
            key: value for key, value in given.items() if value is not None or key not in cls.model_fields
        }

    def overlaid(self, own: Self | None) -> Self:
        """With the keys that `own` states."""
        if own is None or not own.model_fields_set:
            return self
        return self.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})
