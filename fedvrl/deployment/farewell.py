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

from fedvrl.deployment.processes import GRACE_SECONDS, in_background, piped_child


@contextmanager
def farewell(url: str, credential: str, certificate: str) -> Iterator[None]:
    """Post to ``url`` when the block or this process ends. The credential goes through a pipe."""
    with piped_child(__name__) as (process, _):
        with suppress(OSError):
            print(json.dumps([url, credential, certificate]), file=process.stdin, flush=True)
        yield


def _say_farewell() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    url, credential, certificate = json.loads(sys.stdin.readline())
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(cadata=certificate)
    sys.stdin.read()  # until the party has ended, or has left the block
    request = urllib.request.Request(url, b"", {"authorization": credential})
    posting = in_background(lambda: urllib.request.urlopen(request, context=trust).close())
    posting.result(GRACE_SECONDS)


if __name__ == "__main__":
    _say_farewell()
