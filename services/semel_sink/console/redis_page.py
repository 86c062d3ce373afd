"""The page that shows what fills Redis."""

from collections.abc import Container

from fastapi import APIRouter, Request, Response

from semel_core.api.answers.usage import Usage
from semel_core.store.client import StoreClient
from semel_sink.console.rendering import page


def redis_routes(store: StoreClient, served_sinks: Container[str]) -> APIRouter:
    routes = APIRouter()

    @routes.get("/redis")
    async def usage(request: Request) -> Response:
        report = await store.get("/v1/usage", Usage.model_validate_json)
        return page(request, "redis", usage=report, served_sinks=served_sinks)

    return routes
