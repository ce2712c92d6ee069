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
def inside_ray_home() -> Iterator[None]:
    """Put this process, and the children that it starts, in that environment for the block.

    Import Ray inside it. Its ``HOME``, ``FLWR_HOME`` and ``RAY_TMPDIR`` are scratch, removed after
    the block: stop what was started before leaving it.
    """
    before = dict(os.environ)
    # Ray keeps sockets under RAY_TMPDIR, and a socket's path may have about 100 bytes.
    short = "/tmp" if os.access("/tmp", os.W_OK) else None
    with TemporaryDirectory(prefix="fv", dir=short, ignore_cleanup_errors=True) as scratch:
        (Path(scratch) / "ray_bootstrap_config.yaml").write_text("{}\n")
        try:
            os.environ.update(
                SETTINGS,
                PYTHONUSERBASE=site.getuserbase(),  # packages installed under the real home
                HOME=scratch,
                USERPROFILE=scratch,
                FLWR_HOME=str(Path(scratch) / "flwr"),
                RAY_TMPDIR=scratch,
            )
            os.environ.pop("RAY_ADDRESS", None)  # a cluster is joined only when it is named
            yield
        finally:
            for name in os.environ.keys() - before.keys():
                del os.environ[name]
            os.environ.update(before)
