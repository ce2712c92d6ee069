"""The paper's domains, its linkages, and the errors that it published for them."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np

from fedvrl.arrays import Floats, Integers
from fedvrl.errors import InputError
from simulations.data.datasets import PublicTable, public_table

CREDIT = (
    'Published errors: Nock et al., "The Impact of Record Linkage on Learning from Feature '
    'Partitioned Data", ICML 2021, Table A2 of the supplement'
)
NOISE_LEVELS = (0.05, 0.1, 0.3)
NEIGHBOURS = {f"knn{k}": k for k in (1, 2, 5, 10)}
LABEL_NOISE = {"true_labels": 0.0} | {f"n.{n:02}": n / 100 for n in (1, 2, 3, 4, 5, 10, 15, 20)}
LINKAGES = ("ideal", "greedy", *NEIGHBOURS, *LABEL_NOISE)


@dataclass(frozen=True)
class Domain:
    """A public table, and which of its features both parties hold."""

    name: str
    table: PublicTable
    shared: tuple[int, ...]
    rows: int | None
    """Only the table's first rows are used, where the paper used fewer than there are."""
    published: Mapping[float, Mapping[str, float]]
    """For each noise level and linkage, the test error in percent."""

    def load(self, data: Path | None = None) -> tuple[Floats, Integers]:
        """Features (rows, columns), with a missing value at its column's median, and labels +-1."""
        frame = self.table.load(data).iloc[: self.rows]
        y = 2 * frame.pop(self.table.label).to_numpy(np.int64) - 1
        try:
            frame = frame.astype(float)
        except ValueError as error:
            raise InputError(
                f"{self.table.locate(data)} should hold only numbers: {error}. Replace it."
            ) from error
        return frame.fillna(frame.median()).fillna(0.0).to_numpy(), y


@cache
def paper_domains() -> Mapping[str, Domain]:
    """Every domain, in the paper's order."""
    entries = tomllib.loads(
        files("simulations.papers.linkage_impact").joinpath("domains.toml").read_text("utf-8")
    )
    return {
        name: Domain(
            name,
            public_table(entry["table"]),
            tuple(entry["shared"]),
            entry.get("rows"),
            {float(p): dict(zip(LINKAGES, row, strict=True)) for p, row in entry["errors"].items()},
        )
        for name, entry in entries.items()
    }
