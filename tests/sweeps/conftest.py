import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def table_file(tmp_path_factory):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 4)).round(2), columns=list("wxyz"))
    table["sick"] = np.where(table.sum(axis=1) + rng.normal(size=400) > 0, "yes", "no")
    table["age"] = pd.Series(rng.integers(18, 90, 400)).mask(rng.random(400) < 0.1)
    table["town"] = rng.choice(["north", "south"], 400)
    path = tmp_path_factory.mktemp("table") / "patients.csv"
    table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def write_plan(table_file, tmp_path_factory):
    """Write a sweep file on that table. ``rest`` starts within its [sweep] section."""

    def write(rest):
        path = tmp_path_factory.mktemp("plan") / "sweep.toml"
        head = f"[sweep]\ntable = '{table_file}'\nlabel = 'sick'\nshared = ['age', 'town']\n"
        path.write_text(head + rest)
        return path

    return write
