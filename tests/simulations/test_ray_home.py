import os
import subprocess
import sys
from pathlib import Path

import pytest

from fedvrl.offline import inside_ray_home

CHILD = """
import os, pathlib
print(pathlib.Path("~/ray_bootstrap_config.yaml").expanduser().read_text().strip(),
      os.environ["RAY_USAGE_STATS_ENABLED"], os.environ.get("RAY_ADDRESS"))
"""


def test_a_child_finds_the_file_that_stops_the_probe(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    with inside_ray_home():
        home = Path.home()
        said = subprocess.check_output([sys.executable, "-c", CHILD], text=True)
    assert said.split() == ["{}", "0", "None"]
    assert not home.exists()


def test_the_environment_comes_back_after_an_error():
    before = dict(os.environ)
    with pytest.raises(ZeroDivisionError), inside_ray_home():
        assert (Path.home() / "ray_bootstrap_config.yaml").is_file()
        raise ZeroDivisionError
    assert dict(os.environ) == before
