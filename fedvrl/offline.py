"""Flower and Ray report to outside hosts unless told not to. This tells them."""

import os
import sys

SETTINGS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback, on Linux too
}


def stay_offline() -> None:
    """Apply the settings to this process and its children. Flower may be imported already."""
    os.environ.update(SETTINGS)
    if telemetry := sys.modules.get("flwr.supercore.telemetry"):  # it reads its setting only once
        vars(telemetry)["FLWR_TELEMETRY_ENABLED"] = SETTINGS["FLWR_TELEMETRY_ENABLED"]
