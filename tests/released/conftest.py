import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    """A copy of the released files, with the keys under their real names."""
    folder = tmp_path_factory.mktemp("released") / "golden"
    shutil.copytree(Path(__file__).with_name("golden"), folder)
    for key in list(folder.rglob("*.for-tests")):
        key.rename(key.with_suffix("")).chmod(0o600)
    return folder
