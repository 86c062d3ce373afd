"""The page that shows what fills Redis."""

from collections.abc import Container

from fastapi import APIRouter, Request, Response

from semel_core.api.answers.usage import PolicyUsage, SinkUsage, Usage
from semel_core.store.client import StoreClient
from semel_sink.console.rendering import page

MAX_ROWS = 200


def redis_routes(store: StoreClient, served_sinks: Container[str]) -> APIRouter:
    routes = APIRouter()

    @routes.get("/redis")
    async def usage(request: Request) -> Response:
        report = await store.get("/v1/usage", Usage.model_validate_json)
        sinks = [sink for shard in report.shards for sink in shard.sinks]
        resources: list[PolicyUsage | SinkUsage] = [*report.policies, *sinks]
        resources.sort(key=lambda one: (not one.short_of_room, -one.bytes))
        return page(request, "redis", usage=report, resources=resources, max_rows=MAX_ROWS, served_sinks=served_sinks)

    return routes
