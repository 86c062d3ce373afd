"""What the workers of one replica have in common."""

from semel_sink.delivery.address_guard import AddressGuard
from semel_sink.delivery.connections import Connections
from semel_sink.delivery.destination import EndpointDestinations
from semel_sink.delivery.pacing import STARTS_PER_TURN, Publishes, SmallCalls, Turns
from semel_sink.delivery.payload_budget import PayloadBudget
from semel_sink.endpoint_secrets import EndpointCipher


class Shared:
    def __init__(self, guard: AddressGuard, cipher: EndpointCipher | None = None) -> None:
        self.connections = Connections(guard)
        self.endpoints = EndpointDestinations(cipher or EndpointCipher([]))
        self.budget = PayloadBudget()
        self.starts = Turns(STARTS_PER_TURN)
        self.publishes = Publishes()
        self.small_calls = SmallCalls(self.publishes)
