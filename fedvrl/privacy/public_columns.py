"""What the differentially private methods may know of the columns: ``[columns]``, and no row."""

from collections.abc import Mapping, Sequence

from fedvrl.errors import PublicInputError
from fedvrl.features.encoding import Features
from fedvrl.study import Study
from fedvrl.study.toml import toml_key


def require_public_knowledge(
    study: Study, columns: Mapping[str, Sequence[str]], *, shared: bool = True
) -> None:
    """Raise one error with a line for each of these parties' columns that ``[columns]`` lacks.

    Whether an undeclared column holds numbers is itself a fact about the rows, so its line
    leaves the form open. ``shared`` asks for the shared columns too, features or not.
    """
    holders = dict.fromkeys(study.shared if shared else (), "shared")
    for party, names in columns.items():
        holders |= {name: party for name in names if name not in holders}
    lines = [
        f"{toml_key(name)} = {{ ... }}  # {holder}"
        for name, holder in holders.items()
        if study.column(name) is None
    ]
    if lines:
        raise PublicInputError(
            "Differential privacy needs public bounds or categories for every feature and shared "
            "column. Merge these lines into the study's [columns], filled in from what is known "
            "without looking at the data: bounds = [LOW, HIGH] for numbers and dates, or else "
            'categories = ["A", "B"]. `fedvrl check` shows which each column needs.\n\n[columns]\n'
            + "\n".join(lines),
            code="public-bounds",
        )


def public_features(study: Study, columns: Sequence[str], most_terms: int) -> Features:
    """Without the widest categories, if there would be more than ``most_terms``."""
    known = {name: column for name in columns if (column := study.column(name))}
    sizes = {name: 2 + len(c.categories or c.cuts or ()) for name, c in known.items()}
    while sum(sizes.values()) > most_terms:
        del sizes[max(sizes, key=sizes.__getitem__)]
    return Features.public(list(sizes), study)
