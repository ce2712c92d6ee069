"""A child of each party, which tells the coordinator when the party has ended, even by SIGKILL.

Without it the coordinator could not tell a death from an outage, and would wait out its timeout.
"""

import json
import signal
import ssl
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fedvrl.deployment.processes import GRACE_SECONDS, child, line_from_parent, wait_for_parent


@contextmanager
def farewell(url: str, credential: str, certificate: str) -> Iterator[None]:
    """Post to ``url`` when the block or this process ends. The credential goes through a pipe."""
    with child(__name__) as (process, _):
        with suppress(OSError):
            print(json.dumps([url, credential, certificate]), file=process.stdin, flush=True)
        yield


def _say_farewell() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    url, credential, certificate = json.loads(line_from_parent())
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(cadata=certificate)
    wait_for_parent()
    request = urllib.request.Request(url, b"", {"authorization": credential})
    try:
        urllib.request.urlopen(request, timeout=GRACE_SECONDS, context=trust).close()
    except OSError:
        sys.exit(1)


if __name__ == "__main__":
    _say_farewell()
