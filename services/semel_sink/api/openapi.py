"""The parts of the sink's OpenAPI description that FastAPI cannot derive."""

from typing import Any

import msgspec
from fastapi import FastAPI
from pydantic import BaseModel

from semel.limits import MAX_KEY_CHARACTERS
from semel_sink.api.publishing import Receipt

_TEXT = {"type": "string"}
_ID = {"type": "string", "minLength": 1, "maxLength": MAX_KEY_CHARACTERS}
_TIME = {"type": "string", "format": "date-time"}
_PROBLEM = {
    "type": "object",
    "required": ["status", "code", "detail", "requestId"],
    "properties": {"status": {"type": "integer"}, "code": _TEXT, "detail": _TEXT, "requestId": _TEXT},
}
PROBLEMS: dict[int | str, dict[str, Any]] = {
    "default": {"description": "A problem", "content": {"application/problem+json": {"schema": _PROBLEM}}}
}


def json_body(model: type[BaseModel]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": model.model_json_schema()}}}}


def describe_publishing(app: FastAPI, sink_path: str) -> None:
    receipt = msgspec.json.schema(Receipt)["$defs"]["Receipt"]
    row = {
        "type": "object",
        "description": "The payload's field is named by the sink's payloadColumn.",
        "required": ["payload"],
        "properties": {"payload": {"type": ["string", "null"]}, "id": _ID, "orderingKey": _ID, "firstSentAt": _TIME},
    }
    rows = {"schema": {"type": "array", "items": row}}
    description = app.openapi()
    description["paths"][f"{sink_path}/messages"] |= _post(
        "Publish the body as one message",
        {"Idempotency-Key": _ID, "Ordering-Key": _ID, "First-Sent-At": _TIME},
        {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
        receipt,
    )
    description["paths"][f"{sink_path}/batches"] = _post(
        "Publish a batch of rows",
        {},
        {"application/json": rows, "application/msgpack": rows, "application/x-ndjson": {"schema": row}},
        {"type": "object", "properties": {"results": {"type": "array", "items": receipt}}},
    )


def _post(summary: str, headers: dict[str, Any], content: dict[str, Any], answer: dict[str, Any]) -> dict[str, Any]:
    parameters = [{"in": "path", "name": name, "required": True, "schema": _TEXT} for name in ("namespace", "name")]
    parameters += [{"in": "header", "name": name, "schema": schema} for name, schema in headers.items()]
    durable = {"description": "Stored durably", "content": {"application/json": {"schema": answer}}}
    operation = {
        "summary": summary,
        "security": [{"HTTPBearer": []}],
        "parameters": parameters,
        "requestBody": {"content": content},
        "responses": {"202": durable, **PROBLEMS},
    }
    return {"post": operation}
