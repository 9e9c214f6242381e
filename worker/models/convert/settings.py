"""Read the JSON files that lie beside the weights."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from shared.errors import StartupError

Model = TypeVar("Model", bound=BaseModel)


class Unsupported(Exception):
    """The model is sound, but the converter does not know how to carry this over."""


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if not path.exists():
        if optional:
            return {}
        raise Unsupported(f"it has no {path.name}")
    try:
        value = json.loads(path.read_bytes())  # Given bytes, json sees a BOM and UTF-16 for itself.
    except (ValueError, RecursionError) as error:
        raise StartupError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise StartupError(f"{path} must hold a JSON object.")
    return value


def parse(model: type[Model], values: dict[str, Any], file: str) -> Model:
    """As elsewhere in these files, null means absent."""
    try:
        return model.model_validate({key: value for key, value in values.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            raise Unsupported(f"{file} lacks {field}") from error
        raise Unsupported(f"{field} in {file} is {first['input']!r:.80} ({first['msg']})") from error
