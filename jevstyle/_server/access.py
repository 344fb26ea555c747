"""Who may ask."""

import hashlib
import hmac
import re
from ipaddress import IPv6Address, ip_address

import attrs
from starlette.requests import Request

from _pinrun.checks import require_bool
from _pinrun.errors import InputError
from jevstyle._tasks.systemone import Refusal

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.]+))(?::[0-9]+)?", re.IGNORECASE)


def is_loopback(host: str) -> bool:
    """Judged by the text alone: what a name resolves to is for its owner to change."""
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return (mapped or address).is_loopback


def require_key(name: str, value: object) -> None:
    """A key that a header can carry. The message never quotes it."""
    if not (isinstance(value, str) and re.fullmatch("[!-~]+", value)):
        raise InputError(f"{name} must be printable ASCII without spaces, and not empty")


def _names_loopback(authority: str) -> bool:
    match = _AUTHORITY.fullmatch(authority)
    return match is not None and is_loopback(match[1] or match[2])


@attrs.frozen(kw_only=True)
class Access:
    api_key: str | None = attrs.field(repr=False)
    loopback_only: bool

    def __attrs_post_init__(self) -> None:
        require_bool("loopback_only", self.loopback_only)
        if self.api_key is not None:
            require_key("api_key", self.api_key)
        elif not self.loopback_only:
            raise InputError("a server that other machines can reach needs an api_key")

    def check_source(self, request: Request) -> None:
        """A web page can make a browser call loopback, but not lie about Host or Origin.

        Another machine can lie about both, and the application does not know where it was bound,
        so unless a key keeps such a peer out, its address does.
        """
        if not self.loopback_only:
            return
        hosts = request.headers.getlist("host")
        origins = [origin.partition("://")[2] for origin in request.headers.getlist("origin")]
        local_peer = request.client is None or is_loopback(request.client.host)
        if not ((local_peer or self.api_key) and all(map(_names_loopback, hosts + origins))):
            raise Refusal("forbidden", "the client, its Host and its Origin must be on loopback")

    def check_key(self, request: Request) -> None:
        if self.api_key is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        # Digests have one length, so the time taken does not tell the key's either.
        digests = (hashlib.sha256(key.encode()).digest() for key in (given.strip(), self.api_key))
        if not (hmac.compare_digest(*digests) and scheme.lower() == "bearer"):
            raise Refusal("unauthorized", "send the server's key as 'Authorization: Bearer KEY'")
