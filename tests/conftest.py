import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fedvrl.offline import stay_offline

stay_offline()
settings.register_profile(
    "fedvrl",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("fedvrl")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public tables."""
    folder = os.environ.get("FEDVRL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the public tables: set FEDVRL_DATA to their folder")
    return Path(folder).resolve()
