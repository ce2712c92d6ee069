"""Flower and Ray report to outside hosts unless told not to. This tells them."""

import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

SETTINGS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback, on Linux too
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # or Ray warns of it at every start
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or under uv, Ray uploads this folder and installs
}


def stay_offline() -> None:
    """Apply the settings to this process and its children. Flower may be imported already."""
    os.environ.update(SETTINGS)
    if telemetry := sys.modules.get("flwr.supercore.telemetry"):  # it reads its setting only once
        vars(telemetry)["FLWR_TELEMETRY_ENABLED"] = SETTINGS["FLWR_TELEMETRY_ENABLED"]


@contextmanager
def inside_ray_home() -> Iterator[None]:
    """Apply the settings to this process, and the children that it starts, for the block.

    Ray probes the metadata addresses of cloud providers when it starts, and no variable stops it.
    It skips the probe when ``~/ray_bootstrap_config.yaml`` exists, so it gets a home that has one.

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
