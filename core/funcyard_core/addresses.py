"""Which addresses a tenant may make the platform's own services dial."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from funcyard_core.errors import SourceUnavailable

# Cloud metadata services that are not at a link-local address.
_METADATA = [
    ip_network("168.63.129.16/32"),  # Azure
    ip_network("100.100.100.200/32"),  # Alibaba
    ip_network("192.0.0.192/32"),  # Oracle
    ip_network("fd00:ec2::/32"),  # AWS
    ip_network("fd20:ce::254/128"),  # Google
]
_THIS_NETWORK = ip_network("0.0.0.0/8")
_NAT64 = ip_network("64:ff9b::/96")


class AddressRefused(SourceUnavailable, PermissionError):
    """An OSError too, so that a library cleans up after it as after any failure to connect."""


def check_address(text: str) -> None:
    """Raise AddressRefused for an address of the caller's own pod, node or cloud."""
    try:
        address = ip_address(text)
    except ValueError:
        raise AddressRefused("The address of a connection is not an IP address.") from None
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or translated or address
    if address.is_loopback or address.is_unspecified or address in _THIS_NETWORK:
        raise AddressRefused(
            "The connection leads to a loopback address, as UseDevelopmentStorage=true does. On a "
            "cluster, name the server's Service or its public address."
        )
    if address.is_link_local or address.is_multicast or any(address in n for n in _METADATA):
        raise AddressRefused(
            "The connection leads to a link-local, multicast or cloud metadata address, which "
            "a monitor never dials. Name the server's Service or its public address."
        )
