"""The command ``erase``."""

from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli import console
from fedvrl.errors import InputError


def erase_command(
    study: console.StudyFile,
    name: Annotated[str, typer.Option(metavar="PARTY", help="This party's name in the study.")],
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=VALUE", help="A cell of the person's row. May be repeated."),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The party's folder, or one that train wrote.")
    ] = Path("out"),
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its export, if not the study's file.")
    ] = None,
    several: Annotated[
        bool, typer.Option("--several", help="Erase everybody who has those values.")
    ] = False,
) -> None:
    """Take a person out of every index and stored file that serves scoring.

    The person is listed beside the study, and left out whenever this party's table is read. With
    no `--where`, it only ends the stored indexes.
    """
    from clients.hosting.exports import index_key_file
    from clients.hosting.models import checkpoint_folder
    from fedvrl.serving.checkpoint import remove_checkpoint
    from fedvrl.serving.erasure import erase
    from fedvrl.study import Study
    from fedvrl.tables.io.sheet import counted, listing
    from simulations.prediction import INDEX_FOLDER

    pairs = [pair.partition("=") for pair in where or ()]
    cells = {column.strip(): value for column, _, value in pairs if column and value.strip()}
    if len(cells) < len(pairs):
        raise InputError("Write each --where as COLUMN=VALUE, and each column once.")
    agreed = Study.load(study)
    done, spec = erase(agreed, name, cells, out, data, several=several), agreed.party(name)
    for file in (index_key_file(out, name), *out.glob(f"**/{INDEX_FOLDER}/*.index")):
        file.unlink(missing_ok=True)
    remove_checkpoint(checkpoint_folder(out, name))
    lines = [f"{counted(done.rows, 'row')} of {name}'s table will be left out, by {spec.erased}."]
    if name != agreed.lead:
        lines.append(
            "No stored index can be scored with any more. The coordinator deletes them at once in "
            "a service, and otherwise when this party next connects."
        )
    elif spec.id:
        lines.append(f"Deleted {counted(done.scores, 'score')} from the files in {out}.")
    else:
        lines.append(f"The study names no id for {name}, so delete any of their scores by hand.")
    console.say(
        *lines,
        "Your own file is unchanged. The models keep what they learnt until they are retrained.",
    )
    if done.alike:
        console.warn(
            f"{counted(len(done.alike), 'other row')} with nearly the same identifiers will stay: "
            f"{spec.id or 'number'} {listing(done.alike)}. Erase any that is this person's too."
        )
