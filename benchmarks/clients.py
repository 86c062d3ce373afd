"""Semel's Python client, in a process of its own whose CPU counts."""

import sys

from benchmarks.gateways import Gateway
from benchmarks.queues import LibraryProducer, SemelSink, order_from
from benchmarks.systems import Semel


class SinkClient(SemelSink):
    publish = LibraryProducer.publish

    def start(self):
        super().start()
        self.main = self.producer = self.run(self.uvicorn("python_client", sys.executable, **self.client_settings()))


class Once(Semel, Gateway):
    name = "semel.once"

    def start(self):
        self.start_store()
        settings = {"SEMEL_STORE_URL": self.store.url, "SEMEL_STORE_TOKEN": self.policy_token()}
        self.main = self.receiver = self.run(self.uvicorn("python_client", sys.executable, **settings))

    def offer(self, _posts, _keys, connections, seconds):
        return order_from(self.main, "/once", seconds, connections=connections)
