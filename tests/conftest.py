import os
from pathlib import Path
from types import SimpleNamespace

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


@pytest.fixture
def cli(capsys):
    """Run a command in this process: ``cli("compare", path).status``, ``.out``, ``.err``."""
    from fedvrl.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=printed.out, err=printed.err)

    return run
