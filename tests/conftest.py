import gc
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from fedvrl import methods
from fedvrl.offline import stay_offline

stay_offline()
# A run that was started in the background ignores SIGINT, and so would the roles that tests stop.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.fsync = lambda descriptor: None  # only a power cut shows it, and it is a tenth of a small run
settings.register_profile(
    "fedvrl",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("fedvrl")


@pytest.hookimpl(tryfirst=True)  # before -m selects by the marks
def pytest_collection_modifyitems(items):
    """A test on the public tables is an accuracy test, so the quick suite needs none of them."""
    for item in items:
        if "public_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector off the modules and tests, which last for the whole session."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000, 10, 100)  # or freezing makes full passes frequent
        gc.enable()


@pytest.fixture(scope="session")
def public_data():
    """The folder of public tables. Without it a test skips, or with CI=true fails."""
    folder = os.environ.get("FEDVRL_DATA")
    if not folder or not Path(folder).is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("needs the public tables: set FEDVRL_DATA to their folder")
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


@pytest.fixture(scope="module", autouse=True)
def methods_stay_in_their_module():
    """A strategy class registers its methods for the whole process, where messages list them."""
    known = dict(methods._methods)
    yield
    methods._methods.clear()
    methods._methods.update(known)
