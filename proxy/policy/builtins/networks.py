"""Rego's built-ins for ranges of addresses. None of them touches the network."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network, collapse_addresses, ip_network
from typing import Any

from proxy.policy.builtins import Builtins, deadline
from proxy.policy.builtins.values import MAX_GENERATED, Set, is_accepted_by, items_of, string

Network = IPv4Network | IPv6Network
_CIDR = re.compile(r"[0-9a-fA-F:.]+/[0-9]+")


def _network(text: Any) -> Network:
    """Returns a range. As in Go, one of IPv4 addresses that are mapped into IPv6 is a range of IPv4."""
    if not _CIDR.fullmatch(string(text)):
        raise ValueError("not in CIDR notation")
    network = ip_network(text, strict=False)
    if isinstance(network, IPv6Network) and (mapped := network.network_address.ipv4_mapped):
        return IPv4Network((mapped, network.prefixlen - 96))
    return network


def _network_or_address(text: Any) -> Network:
    return _network(text if "/" in string(text) else f"{text}/{128 if ':' in text else 32}")


def _entries(given: Any) -> Iterator[tuple[Any, Any]]:
    """Yields the key and the range of each entry. An entry may be an array that starts with its range."""
    if isinstance(given, dict):
        pairs = list(given.items())
    elif isinstance(given, list):
        pairs = list(enumerate(given))
    else:
        pairs = [(each, each) for each in ([given] if isinstance(given, str) else items_of(given))]
    for key, each in pairs:
        yield key, each[0] if isinstance(each, list) else string(each)


def _contains_matches(ranges: Any, candidates: Any) -> Set:
    found, outers = [], [(key, _network(each)) for key, each in _entries(ranges)]
    for inner_key, text in _entries(candidates) if outers else ():
        deadline.check()
        inner = _network_or_address(text)
        found += [[key, inner_key] for key, outer in outers if inner[0] in outer and inner[-1] in outer]
    return Set(found)


def _expand(text: Any) -> Set:
    if (network := _network(text)).num_addresses > MAX_GENERATED:
        raise ValueError("the range is too large")
    return Set(map(str, network))


def _merge(given: Any) -> Set:
    networks = list(map(_with_default_mask, texts := items_of(given)))
    old = collapse_addresses(each for each in networks if isinstance(each, IPv4Network))
    new = collapse_addresses(each for each in networks if isinstance(each, IPv6Network))
    merged: set[Network] = {*old, *new}
    # OPA keeps the host's part of a bare address that it merged with nothing.
    bare = {}
    for text, network in zip(texts, networks, strict=True):
        deadline.check()
        if "/" not in text and sum(each[0] in network for each in networks) == 1:
            bare[network] = f"{text}/{network.prefixlen}"
    return Set(bare.get(each, str(each)) for each in merged)


def _with_default_mask(text: Any) -> Network:
    """Returns a range, or for a bare IPv4 address the network of its class."""
    network = _network_or_address(text)
    if "/" in text:
        return network
    if network.version != 4:
        raise ValueError("an IPv6 address needs the length of its prefix")
    first = network.network_address.packed[0]
    return network.supernet(new_prefix=8 if first < 128 else 16 if first < 192 else 24)


BUILTINS: Builtins = {
    "net.cidr_contains_matches": _contains_matches,
    "net.cidr_expand": _expand,
    "net.cidr_is_valid": is_accepted_by(_network),
    "net.cidr_merge": _merge,
}
