"""``fedvrl predict``."""

from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli import console
from fedvrl.cli.options import StudyFile, party_files, prepare_csv

_MEANINGS = {
    "binary": "A score is log-odds.",
    "regression": "A score is the predicted number.",
    "multiclass": "The probabilities come from a logit for each class.",
}


def command(
    study: StudyFile,
    model: Annotated[Path, typer.Option(metavar="DIR", help="The folder that train wrote.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the scores go, as CSV.")],
    data: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PARTY=FILE", help="Rows to use in place of a party's file. May be repeated."
        ),
    ] = None,
    reasons: Annotated[
        int, typer.Option(metavar="N", help="Add N columns that name what raised each score most.")
    ] = 0,
) -> None:
    """Score the lead's rows across the parties, in a simulation. No label is needed."""
    from fedvrl.learning.parts import ModelPart
    from fedvrl.study import Study
    from fedvrl.tables.io.writing import write_csv
    from simulations.prediction import predict

    agreed, files = Study.load(study), party_files(data or [])
    prepare_csv(out, [study, *files.values(), *(party.data for party in agreed.parties.values())])
    scores = predict(agreed, model, files, reasons=reasons)
    write_csv(scores, out)
    linked = int(scores["linked"].sum())
    if not linked:
        warning = f"No row was linked, so every score is from {agreed.lead}'s local model."
        console.tell(warning, "Warning: ", "yellow")
    part = ModelPart.load(model, agreed.lead)
    rounding = f" Each partner's part of it is rounded to a grid of {part.step:g}." * part.additive
    summary = (
        f"Wrote {out}. Rows scored: {len(scores):,}, of which {linked:,} by the joint model and "
        f"{len(scores) - linked:,}, not linked, by {agreed.lead}'s local model.\n"
        f"{_MEANINGS[agreed.task]}{rounding}"
    )
    console.out.print(console.plain(summary), soft_wrap=True)
