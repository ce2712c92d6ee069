import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def golden(tmp_path_factory):
    """A copy of each release's files, in a folder of its commit, with the keys' real names."""
    folder = tmp_path_factory.mktemp("released") / "golden"
    shutil.copytree(Path(__file__).with_name("golden"), folder)
    for key in list(folder.rglob("*.for-tests")):
        key.rename(key.with_suffix("")).chmod(0o600)
    return folder


@pytest.fixture(scope="session")
def first(golden):
    """The files of the first release, which has the tables and the only studies and consents."""
    return golden / "84c2cc9"
