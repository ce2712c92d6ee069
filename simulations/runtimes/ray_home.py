"""An environment in which Ray and Flower contact no outside host.

Ray probes the metadata addresses of cloud providers when it starts, and no variable stops it.
It skips the probe when ``~/ray_bootstrap_config.yaml`` exists, so it gets a home that has one.
"""

import os
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fedvrl.offline import SETTINGS

INSTALL_RAY = 'Run pip install "flwr[simulation]~=1.42.0"'


@contextmanager
def ray_home() -> Iterator[dict[str, str]]:
    """Give a whole environment for a child process that starts Ray or Flower.

    Its ``HOME``, ``FLWR_HOME`` and ``RAY_TMPDIR`` are scratch, removed after the block: stop what
    was started before leaving it. This process's own environment is not changed.
    """
    # Ray keeps sockets under RAY_TMPDIR, and a socket's path may have about 100 bytes.
    short = "/tmp" if os.access("/tmp", os.W_OK) else None
    with TemporaryDirectory(prefix="fv", dir=short, ignore_cleanup_errors=True) as scratch:
        (Path(scratch) / "ray_bootstrap_config.yaml").write_text("{}\n")
        environment = {
            **os.environ,
            **SETTINGS,
            "PYTHONUSERBASE": site.getuserbase(),  # packages installed under the real home
            "HOME": scratch,
            "USERPROFILE": scratch,
            "FLWR_HOME": str(Path(scratch) / "flwr"),
            "RAY_TMPDIR": scratch,
        }
        environment.pop("RAY_ADDRESS", None)  # a cluster is joined only when it is named
        yield environment


@contextmanager
def inside_ray_home() -> Iterator[None]:
    """Put this process in that environment for the block. Import Ray inside it."""
    before = dict(os.environ)
    with ray_home() as environment:
        try:
            _become(environment)
            yield
        finally:
            _become(before)


def _become(environment: dict[str, str]) -> None:
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
