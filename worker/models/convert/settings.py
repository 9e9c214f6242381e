"""Read the JSON files that lie beside the weights."""

import json
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from shared.errors import StartupError

Model = TypeVar("Model", bound=BaseModel)
Count = Annotated[int, Field(gt=0, lt=2**31)]
Positive = Annotated[float, Field(gt=0, lt=1e38)]


class Config(BaseModel):
    """What every config.json has.

    In a subclass, the defaults are those of transformers, and a Literal marks the only value that converts.
    """

    vocab_size: Annotated[int, Field(gt=0, le=2**24)]
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Annotated[int, Field(gt=0, le=512)]
    num_attention_heads: Count


class Unsupported(Exception):
    """The model is sound, but the converter does not know how to carry this over."""

    def __init__(self, reason: str, *, advice: str = "Use a GGUF of this model") -> None:
        super().__init__(reason)
        self.advice = advice


def read_value(path: Path) -> Any:
    if not path.exists():
        raise Unsupported(f"it has no {path.name}")
    try:
        return json.loads(path.read_bytes())  # Given bytes, json sees a BOM and UTF-16 for itself.
    except (ValueError, RecursionError) as error:
        raise StartupError(f"{path} is not valid JSON: {error}") from error


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    value = read_value(path)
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
