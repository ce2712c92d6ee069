"""Which proxy, if any, the environment puts between a party and the coordinator.

Only the setting that applies is read: httpx would parse them all, and fails on a range of IPv6
addresses or on a SOCKS proxy that is meant for other hosts.
"""

import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

import httpx

from fedvrl.deployment.network import Address
from fedvrl.errors import InputError


def client_for(address: Address, certificate: str) -> httpx.Client:
    """A client for the coordinator at ``address``, which trusts only its ``certificate`` (PEM)."""
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(cadata=certificate)
    variable, proxy = proxy_for(address) or ("", None)
    try:
        return httpx.Client(
            base_url=f"https://{address}", verify=trust, proxy=proxy, trust_env=False
        )
    except (ValueError, httpx.InvalidURL):
        raise InputError(  # the setting is not quoted, since it may hold a password
            f"{variable} is not the address of an HTTP or SOCKS5 proxy. Set "
            f"HTTPS_PROXY=http://HOST:PORT, or add {address.host} to NO_PROXY."
        ) from None


def proxy_for(address: Address) -> tuple[str, str] | None:
    """The variable that names the proxy, and its URL."""
    proxies = getproxies()
    scheme = next((scheme for scheme in ("https", "all") if proxies.get(scheme)), None)
    if scheme is None or address.is_loopback or _is_exempt(address, proxies.get("no", "")):
        return None
    url = proxies[scheme].replace("socks://", "socks5://")  # as GNOME writes it
    return f"{scheme.upper()}_PROXY", url if "://" in url else f"http://{url}"


def _is_exempt(address: Address, listed: str) -> bool:
    """By a name, a domain, an address or a range of them, as curl reads ``NO_PROXY``."""
    for entry in listed.replace(",", " ").split():
        if entry == "*" or (entry[:2] == "*." and address.host.lower().endswith(entry[1:].lower())):
            return True
        with suppress(ValueError):
            bare = entry.replace("[", "").replace("]", "")
            if ip_address(address.host) in ip_network(bare, strict=False):
                return True
    return bool(proxy_bypass(str(address)))
