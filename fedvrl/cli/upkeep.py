"""The commands that look after a party's folder: ``models`` and ``erase``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvrl.cli import console
from fedvrl.errors import InputError

if TYPE_CHECKING:
    from fedvrl.versions import Version

_IN_USE, _CHANGING = "in use", "changing over"


def models_command(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A party's folder, or one that train wrote.")
    ] = Path("out"),
    remove: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Delete a version that is not in use. May be repeated."),
    ] = None,
    use: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Change over, in a simulation's or a rehearsal's folder."),
    ] = None,
    as_json: console.AsJson = False,
) -> None:
    """List the versions of a party's models, and say which are in use.

    The start of an id is enough. Real parties change over with `fedvrl coordinator --use ID`.
    """
    from fedvrl.versions import Versions, named, use_in_one_folder

    versions, states = _listed(out)
    if not versions:
        raise InputError(f"{out} holds no model. Give --out the folder that training wrote.")
    unwanted = [named(given, versions, f"in {out}") for given in remove or ()]
    if use is not None:
        use_in_one_folder(out, named(use, versions, f"in {out}"))
        versions, states = _listed(out)
    if needed := next((run for run in unwanted if run in states), None):
        remedy = "Put another into use" if states[needed] == _IN_USE else "Run every role again"
        raise InputError(f"Nothing was removed: {needed} is {states[needed]}. {remedy} first.")
    for own in Versions.of_all(out):
        for run in unwanted:
            own.remove(run)
    left = [version for run, version in versions.items() if run not in unwanted]
    if as_json:
        listed = (v.model_dump(mode="json") | {"in_use": states.get(v.id) == _IN_USE} for v in left)
        print(json.dumps(list(listed), indent=2))
        return
    rows = [("id", "method", "date (UTC)", "held-out figures", "")]
    rows += [
        (v.id, v.method, f"{v.date:%Y-%m-%d %H:%M}", _figures(v), states.get(v.id, ""))
        for v in left
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    console.say(*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
    if _CHANGING in states.values():
        console.warn("A run is under way, or was interrupted. If so, the next one settles it.")


def _listed(out: Path) -> tuple[dict[str, "Version"], dict[str, str]]:
    """The versions, oldest first and as the lead knows them, and the state of any that has one."""
    from clients.hosting.models import changing_over
    from fedvrl.versions import Versions

    versions: dict[str, Version] = {}
    states: dict[str, str] = {}
    for own in Versions.of_all(out):
        versions |= {v.id: v for v in own.all() if v.id not in versions or v.figures}
        states |= dict.fromkeys(changing_over(own), _CHANGING)
        states |= dict.fromkeys(own.in_use(), _IN_USE)
    return dict(sorted(versions.items(), key=lambda item: item[1].date)), states


def _figures(version: "Version") -> str:
    return f"{version.figures} on {version.figures.rows:,} rows" if version.figures else "-"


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
