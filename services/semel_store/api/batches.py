"""Runs a batch: operations that can share a script are grouped, and a failure stays with its group."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import Any

from prometheus_client import Counter

from semel_core.store import queues
from semel_core.store.records import RecordOperation
from semel_core.store.recovery import FreeKey, GetKey, ListUnknown, ResolveKey
from semel_core.store.wire import Failure, Operation, Result
from semel_store.backend.backend import Backend, BackendError
from semel_store.catalog.catalogs import Catalogs
from semel_store.eviction.evictor import Evictor
from semel_store.failures import failures
from semel_store.queues import publishing
from semel_store.queues.handlers import QUEUE_HANDLERS
from semel_store.records.ledgers import Ledgers
from semel_store.records.operations import Records
from semel_store.recovery import operations as recovery
from semel_store.recovery.forgetting import Forgetter
from semel_store.recovery.unknown import list_unknown
from semel_store.resource_index.index import POLICY, SINK, ResourceIndex
from semel_store.usage.meter import Meter

OPERATIONS = Counter("semel_store_operations", "Operations that gateways and sinks have sent.")


class Store:
    def __init__(self, backend: Backend, filters: bool = True) -> None:
        self._backend = backend
        self.catalogs = Catalogs(backend, filters)
        self.resource_index = ResourceIndex(backend)
        self.ledgers = Ledgers(backend)
        self.evictor = Evictor(backend, self.ledgers, self.resource_index)
        self._records = Records(backend, self.ledgers)
        self.forgetter = Forgetter(backend, self.ledgers)
        self.meter = Meter(backend, self.resource_index)
        self._handlers: dict[type, Callable[[Backend, Any], Awaitable[Result]]] = {
            **QUEUE_HANDLERS,
            queues.ExpireDedupIds: self._expire_dedup_ids,
            GetKey: recovery.get_key,
            ListUnknown: partial(list_unknown, self.resource_index),
            FreeKey: recovery.settle,
            ResolveKey: recovery.settle,
        }

    async def run(self, operations: Sequence[Operation[Any] | Failure]) -> Sequence[Result | None]:
        OPERATIONS.inc(len(operations))
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for index, operation in enumerate(operations):
            groups[_group_of(operation, index)].append(index)
        if len(groups) == 1:
            return await self._run_group(list(operations))
        answers = await asyncio.gather(*(self._run_group([operations[n] for n in group]) for group in groups.values()))
        results: list[Result | None] = [None] * len(operations)
        for group, answer in zip(groups.values(), answers, strict=True):
            for index, result in zip(group, answer, strict=True):
                results[index] = result
        return results

    async def _run_group(self, group: list[Any]) -> Sequence[Result]:
        first = group[0]
        if isinstance(first, Failure):
            return group
        try:
            if isinstance(first, RecordOperation):
                self.resource_index.note(POLICY, first.resource)
                return await self._records.apply(group)
            if isinstance(first, queues.Publish):
                self.resource_index.note(SINK, first.resource)
                return await publishing.publish(self._backend, self.catalogs, group)
            return [await self._handlers[type(first)](self._backend, first)]
        except BackendError as error:
            return failures(error, len(group))

    async def _expire_dedup_ids(self, _: Backend, operation: queues.ExpireDedupIds) -> queues.Done:
        await self.catalogs.expire_ids(operation.resource, operation.window_ms)
        return queues.Done()


def _group_of(operation: Operation[Any] | Failure, index: int) -> Hashable:
    if isinstance(operation, RecordOperation):
        return operation.resource
    if isinstance(operation, queues.Publish):
        return operation.resource, operation.max_backlog_bytes, operation.window_ms
    return index
