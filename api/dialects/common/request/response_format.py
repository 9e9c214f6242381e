"""OpenAI's `response_format`, which Chat Completions and Completions share."""

from typing import Any

from pydantic import Field, model_validator

from api.dialects.common.request.constraints import ANY_OBJECT, Constraint
from api.dialects.common.request.tools import described
from api.http.request_model import Fields, Tagged
from shared.protocol.job import JsonObject


class JsonSchemaFormat(Fields):
    description: str = ""
    schema_: JsonObject | None = Field(None, alias="schema")

    @model_validator(mode="before")
    @classmethod
    def _find_misplaced_schema(cls, data: Any) -> Any:
        """The field schema is optional, so a schema that is given without it would go unenforced."""
        if isinstance(data, dict) and data.get("schema") is None and "properties" in data:
            return {"schema": {key: data[key] for key in data if key not in ("name", "strict", "schema")}}
        return data


class ResponseFormat(Tagged):
    NEEDS = {"text": (), "json_object": (), "json_schema": ()}

    json_schema: JsonSchemaFormat | None = None
    schema_: JsonObject | None = Field(None, alias="schema", description="Where llama-server takes it.")

    @model_validator(mode="after")
    def _has_its_schema(self) -> "ResponseFormat":
        if self.type == "json_schema" and self.json_schema is None and self.schema_ is None:
            raise ValueError("a format of type json_schema needs the field json_schema")
        return self


def format_constraint(form: ResponseFormat | None) -> Constraint:
    if form is None or form.type == "text":
        return Constraint("response_format")
    inner = form.json_schema or JsonSchemaFormat()
    schema = form.schema_ if inner.schema_ is None else inner.schema_
    return Constraint(
        "response_format", described(ANY_OBJECT if schema is None else schema, inner.description)
    )
