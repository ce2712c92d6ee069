"""A study written to a folder, with files in place of its DataFrames."""

from pathlib import Path

import pandas as pd

from fedvrl.files import write_file
from fedvrl.study import Study
from fedvrl.tables.io.writing import write_csv

STUDY_FILE = "study.toml"


def save_study(study: Study, folder: Path, heading: str = "") -> Study:
    """Write ``study.toml`` last, so that it never names a file that is not there."""

    def on_disk(source: object, name: str) -> object:
        if not isinstance(source, pd.DataFrame):
            return source
        write_csv(source, folder / f"{name}.csv")
        return folder.absolute() / f"{name}.csv"

    apart = "evaluation.joined" if "evaluation" in map(str.lower, study.names) else "evaluation"
    saved = study.replace(
        evaluation=on_disk(study.evaluation, apart),
        parties={
            name: {**dict(party), "data": on_disk(party.data, name)}
            for name, party in study.parties.items()
        },
    )
    write_file(folder / STUDY_FILE, heading + saved.to_toml(folder))
    return Study.load(folder / STUDY_FILE)
