"""The base classes of all request bodies and their parts."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, field_validator, model_validator


class Fields(BaseModel):
    """Part of a request: unknown fields are accepted, and null means absent."""

    model_config = ConfigDict(extra="ignore", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("should be a JSON object")
        return {name: value for name, value in data.items() if value is not None}


def _list_types(schema: dict[str, Any], model: type[Any]) -> None:
    schema["properties"]["type"]["enum"] = list(model.NEEDS)


class Tagged(Fields):
    """One of several shapes, told apart by `type`. A union would report an error for each shape."""

    model_config = ConfigDict(json_schema_extra=_list_types)

    NEEDS: ClassVar[dict[str, tuple[str, ...]]]
    """The types that are supported, and the fields that each must have."""
    IS_OPEN: ClassVar[bool] = False
    """Other types pass too, without their fields. The translation then leaves them out or refuses them."""

    type: str

    @field_validator("type")
    @classmethod
    def _is_supported(cls, kind: str) -> str:
        if kind not in cls.NEEDS and not cls.IS_OPEN:
            raise ValueError(cls.why_not(kind))
        return kind

    @model_validator(mode="before")
    @classmethod
    def _drop_foreign_fields(cls, data: Any) -> Any:
        """Another type may give any meaning to our fields' names."""
        kind = data.get("type") if cls.IS_OPEN and isinstance(data, dict) else None
        if not isinstance(kind, str) or kind in cls.NEEDS:
            return data
        return {"type": kind}

    @classmethod
    def why_not(cls, kind: str) -> str:
        return f"{kind[:64]} is not supported by this server, which takes {', '.join(cls.NEEDS)}"

    @property
    def is_foreign(self) -> bool:
        return self.type not in self.NEEDS

    @model_validator(mode="after")
    def _has_its_fields(self) -> Self:
        for name in self.NEEDS.get(self.type, ()):
            if name not in self.model_fields_set:
                raise ValueError(f"the type {self.type} needs the field {name.removesuffix('_')}")
        return self


def text_as_part(kind: str) -> Callable[[Any], Any]:
    """For a field that is a string, or a list of parts of which the text ones have this type."""
    return lambda content: [{"type": kind, "text": content}] if isinstance(content, str) else content
