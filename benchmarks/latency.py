"""From publish to receiver, on an idle queue. Both producers are Node, and read the receiver's clock."""

from benchmarks.inputs import PAYLOAD
from benchmarks.load import ANSWER_SECONDS, call
from benchmarks.measuring import Timing, measure
from benchmarks.queues import BullWorker, SemelSink, sink_path

PAUSE_SECONDS = 0.01  # several times what a message takes, so that the next finds the queue idle


class TimedSink(SemelSink):
    suspended = False
    target = "/timed"

    def start(self):
        super().start()
        self.producer = self.run(self.node("sink_producer.js", self.main.url))
        self.address = {"path": f"{sink_path()}/messages", "headers": self.authorization()}


class TimedBull(BullWorker):
    target = "/timed"

    def start(self):
        super().start()
        self.address = {}


def trickle(queue, seconds):
    order = {"messages": round(seconds / PAUSE_SECONDS), "pause": PAUSE_SECONDS, "payload": PAYLOAD, **queue.address}
    queue.forget_effects()

    def send_and_await():
        sent = call(queue.producer, "POST", "/trickle", seconds + ANSWER_SECONDS, json=order)
        arrivals = queue.await_effects(len(sent))["arrivals"]
        return Timing.of([end - start for start, end in zip(sent, arrivals, strict=False)])

    sample = measure(queue, send_and_await)
    sample.timing.require_effects(queue.effects()["total"])
    return sample
