"""A child of each party, which tells the coordinator when the party has ended, even by SIGKILL.

Without it the coordinator could not tell a death from an outage, and would wait out its timeout.
"""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fedvrl.deployment.network import LEAVE, Address
from fedvrl.deployment.processes import GRACE_SECONDS, in_background, piped_child
from fedvrl.deployment.proxies import client_for


@contextmanager
def farewell(address: Address, credential: str, certificate: str) -> Iterator[None]:
    """Say so when the block or this process ends. The credential goes through a pipe."""
    with piped_child(__name__) as (process, _):
        with suppress(OSError):
            print(json.dumps([address, credential, certificate]), file=process.stdin, flush=True)
        yield


def _say_farewell() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    address, credential, certificate = json.loads(sys.stdin.readline())
    client = client_for(Address(*address), certificate)
    sys.stdin.read()  # until the party has ended, or has left the block
    posting = in_background(lambda: client.post(LEAVE, headers={"authorization": credential}))
    posting.result(GRACE_SECONDS)


if __name__ == "__main__":
    _say_farewell()
