"""The config's JSON Schema, for editors. `rechain check` goes further: it also compares entries with each other."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from orchestrator.config.schema import File


class _ForEditors(GenerateJsonSchema):
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Only plain defaults are of use to an editor."""
        default, inner = schema.get("default"), self.generate_inner(schema["schema"])
        return {**inner, "default": default} if isinstance(default, bool | int | str) else inner

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> str:
    schema = File.model_json_schema(schema_generator=_ForEditors)
    head = {
        "$schema": _ForEditors.schema_dialect,
        "title": "rechain config",
        "required": ["switches", "functions", "chains"],
    }
    return json.dumps(schema | head, indent=2)
