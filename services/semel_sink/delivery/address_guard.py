"""Decides which IP addresses a sink may connect to, as a defence against server-side request forgery. No I/O."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

# These cloud metadata services lie outside the link-local ranges. The IPv4 ones are those of Alibaba, Azure and Oracle,
# and the IPv6 ones those of AWS, Google and Oracle.
METADATA = tuple(
    map(
        ip_network, ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::/32", "fd20:ce::254", "fd00:c1::/64")
    )
)
THIS_HOST = ip_network("0.0.0.0/8")
EMBEDS_IPV4 = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))  # IPv4-mapped addresses and NAT64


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
    """Return the IPv4 address that an IPv6 address embeds, if any, so that the same rules apply to it."""
    if isinstance(address, IPv4Address):
        return address
    if any(address in network for network in EMBEDS_IPV4):
        return IPv4Address(address.packed[-4:])
    return address.sixtofour or address
