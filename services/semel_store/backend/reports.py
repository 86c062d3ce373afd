"""What sentinels and cluster nodes report, and what follows from their reports together. No I/O.

A replica is left out of the count only if a majority has just answered, and none of those holds it to be up.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from semel_store.backend.replication import ReplicaQuorum
from semel_store.backend.target import Address

FRESH_SECONDS = 2.0  # How long a report counts as current. A failover takes much longer to begin.


class SlotRange(NamedTuple):
    """Slots that a node is said to serve. Where ranges overlap, the highest epoch wins."""

    epoch: int
    first: int
    last: int
    owner: Address


@dataclass
class Report:
    node_id: str  # A node is named by its id, since it may have several addresses.
    asked_at: float
    slot_ranges: set[SlotRange] = field(default_factory=set)
    replicas: dict[Address, set[Address]] = field(
        default_factory=dict
    )  # By primary, the nodes that could take over from it.
    down: set[Address] = field(default_factory=set)
    voters: set[Address] = field(default_factory=set)  # the other sentinels, or the primaries that have slots
    voter_count: int = 0
    votes: bool = True
    importing: set[Address] = field(default_factory=set)
    names: dict[Address, Address] = field(default_factory=dict)  # announced host names, by IP address


def read_sentinel(replies: Sequence[Any], asked_at: float) -> Report:
    """From SENTINEL MYID, MASTER, GET-MASTER-ADDR-BY-NAME, REPLICAS and SENTINELS."""
    node_id, master, (host, port), replicas, others = replies
    members = [_fields(member) for member in (master, *replicas)]
    # During a failover MASTER has the new epoch beside the old address.
    primary, epoch = Address(host.decode(), int(port)), int(members[0]["config-epoch"])
    group = set(map(_address, members))
    return Report(
        node_id.decode(),
        asked_at,
        slot_ranges={SlotRange(epoch, 0, 0, primary)},
        replicas={member: group - {member} for member in group},
        down={_address(member) for member in members if "s_down" in member["flags"].split(",")},
        voters={_address(_fields(other)) for other in others},
        voter_count=len(others) + 1,
    )


def read_cluster(table: bytes, asked: Address, asked_at: float) -> Report:
    """From CLUSTER NODES."""
    report = Report("", asked_at)
    rows = [row for row in map(str.split, table.decode().splitlines()) if not {"handshake", "noaddr"} & _flags(row)]
    addresses = {}
    for node, endpoint, *_ in rows:
        numeric, _, names = endpoint.partition(",")
        ip, _, port = numeric.partition("@")[0].rpartition(":")
        address = Address(names.partition(",")[0] or ip or asked.host, int(port))
        addresses[node] = report.names[Address(ip, int(port))] = address
    for row in rows:
        node, _, _, primary, _, _, epoch, _, *slots = row
        address, ranges = addresses[node], [span.split("-") for span in slots if not span.startswith("[")]
        report.slot_ranges |= {SlotRange(int(epoch), int(ends[0]), int(ends[-1]), address) for ends in ranges}
        if primary in addresses:
            report.replicas.setdefault(addresses[primary], set()).add(address)
        if "fail" in _flags(row):  # A majority agrees on "fail", whereas "fail?" is only this node's suspicion.
            report.down.add(address)
        if any("-<-" in span for span in slots):
            report.importing.add(address)
        if "myself" in _flags(row):
            report.node_id, report.votes = node, bool(ranges)
    report.voters = {span.owner for span in report.slot_ranges}
    report.voter_count = len(report.voters)
    return report


class Consensus:
    """The fresh reports if they come from a majority, and else the last that each node gave."""

    def __init__(self, reports: Collection[Report], now: float) -> None:
        latest = {report.node_id: report for report in sorted(reports, key=lambda report: report.asked_at)}.values()
        fresh = [report for report in latest if now - report.asked_at < FRESH_SECONDS]
        self._votes = [report for report in fresh if report.votes]
        majority = max((report.voter_count for report in fresh), default=0) // 2 + 1
        self.has_majority = len(self._votes) >= majority
        self.reports = fresh if self.has_majority else list(latest)
        self._holds_until = self._votes[-majority].asked_at + FRESH_SECONDS if self.has_majority else 0.0

    @property
    def slot_ranges(self) -> list[SlotRange]:
        """The lowest epoch comes first."""
        return sorted({span for report in self.reports for span in report.slot_ranges})

    def quorum(self, primary: Address) -> ReplicaQuorum:
        known = {replica for report in self.reports for replica in report.replicas.get(primary, ())}
        down = frozenset(replica for replica in known if self._is_down(replica, primary))
        return ReplicaQuorum(len(known), down, self._holds_until)

    def _is_down(self, replica: Address, primary: Address) -> bool:
        opinions = [replica in vote.down for vote in self._votes if replica in vote.replicas.get(primary, ())]
        return bool(opinions) and all(opinions)


def _flags(row: list[str]) -> set[str]:
    return set(row[2].split(","))


def _fields(flat: list[bytes]) -> dict[str, str]:
    return {name.decode(): value.decode() for name, value in zip(flat[::2], flat[1::2], strict=True)}


def _address(fields: Mapping[str, str]) -> Address:
    return Address(fields["ip"], int(fields["port"]))
