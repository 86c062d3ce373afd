"""Which addresses a sink may dial. No I/O."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

# Metadata services outside the link-local ranges: Alibaba, Azure, Oracle, then AWS, Google and Oracle over IPv6.
METADATA = tuple(
    map(
        ip_network, ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::/32", "fd20:ce::254", "fd00:c1::/64")
    )
)
THIS_HOST = ip_network("0.0.0.0/8")
EMBEDS_IPV4 = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))  # mapped, and NAT64


@dataclass(frozen=True)
class AddressGuard:
    allow_loopback: bool
    allow_private: bool

    def __call__(self, text: str) -> None:
        """Raises ValueError for an address that must not be dialled."""
        if kind := self._refused_kind(_destination(ip_address(text))):
            raise ValueError(f"{text} is a {kind} address, which a sink may not call")

    def _refused_kind(self, address: IPv4Address | IPv6Address) -> str | None:
        if any(address in network for network in METADATA):
            return "cloud metadata"
        if address.is_link_local:
            return "link-local"
        if address.is_multicast:
            return "multicast"
        if address.is_loopback or address.is_unspecified or address in THIS_HOST:
            return None if self.allow_loopback else "loopback"
        return None if address.is_global or self.allow_private else "private"


def _destination(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """An IPv6 address that stands for an IPv4 one is judged as that."""
    if isinstance(address, IPv4Address):
        return address
    if any(address in network for network in EMBEDS_IPV4):
        return IPv4Address(address.packed[-4:])
    return address.sixtofour or address
