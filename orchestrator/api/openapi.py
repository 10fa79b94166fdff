"""The API's OpenAPI description. Bodies are read and errors written by hand, so they are described by hand too."""

from typing import Annotated, Any

from fastapi import FastAPI, Path
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.routing import compile_path

from orchestrator.api.exchange import PROBLEM_TYPE, Problem

_REFERENCE = "#/components/schemas/{model}"

_PROBLEM = {"type": "about:blank", "title": "Not Found", "status": 404, "detail": "no such chain; did you mean web?"}

ChainName = Annotated[str, Path(examples=["web"])]
InstanceName = Annotated[str, Path(examples=["ids1"])]

_bodies: dict[str, type[BaseModel]] = {"Problem": Problem}


def takes(model: type[BaseModel], example: object) -> dict[str, Any]:
    """For a route's `openapi_extra`."""
    _bodies[model.__name__] = model
    content = {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}, "example": example}
    return {"requestBody": {"required": True, "content": {"application/json": content}}}


def gives(example: object, status: int = 200) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    return {status: {"content": {"application/json": {"example": example}}}}


def describe(api: FastAPI) -> dict[str, Any]:
    document = get_openapi(title=api.title, version=api.version, summary=api.summary, routes=api.routes)
    _, bodies = models_json_schema([(each, "validation") for each in _bodies.values()], ref_template=_REFERENCE)
    schemas = bodies["$defs"] | document["components"]["schemas"]
    document["components"] = {
        "schemas": {name: each for name, each in schemas.items() if not name.endswith("ValidationError")},
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    content = {PROBLEM_TYPE: {"schema": {"$ref": _REFERENCE.format(model="Problem")}, "example": _PROBLEM}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["4XX"] = {
                "description": "The request is refused, and nothing is changed.",
                "content": content,
            }
            operation["responses"]["503"] = {
                "description": "A switch or the disk is not ready for it.",
                "content": content,
            }
            if path.startswith("/api"):
                operation["security"] = [{"token": []}]
    return document


def methods_at(document: dict[str, Any], path: str) -> list[str]:
    routes = (each for template, each in document["paths"].items() if compile_path(template)[0].match(path))
    return [method.upper() for method in next(routes, ())]
