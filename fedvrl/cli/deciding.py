"""The commands that lead to a verdict: ``init``, ``check``, ``compare`` and ``split``."""

import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from fedvrl import progress
from fedvrl.cli import console
from fedvrl.cli.console import AsJson, Engine, Positive, StudyFile, TaskName, comma_list
from fedvrl.deployment import DEFAULT_METHODS
from fedvrl.errors import InputError
from fedvrl.files import write_file
from fedvrl.methods import choose_engine, choose_methods, names
from fedvrl.report.words import plain


def init_command(
    context: typer.Context,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="One table a party, or one draft.")
    ],
    label: Annotated[
        str | None, typer.Option(metavar="COL", help="The column to predict. Linking needs none.")
    ] = None,
    positive: Positive = None,
    task: TaskName = None,
    party: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Write this party's draft, from its table alone."),
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="The files are the parties' drafts: join them.")
    ] = False,
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="The file to write, or its folder. A draft: NAME.draft.toml."
        ),
    ] = Path("study.toml"),
    force: Annotated[bool, typer.Option("--force", help="Replace that file.")] = False,
) -> None:
    """Look at the parties' files, or at their drafts, and write a commented study."""
    from fedvrl.advice import merging, proposing
    from fedvrl.advice.drafts import Draft
    from fedvrl.advice.proposal import Proposal, draft, summary

    if party is not None and (merge or len(files) > 1):
        raise InputError("--party drafts from one table. Join the drafts afterwards, with --merge.")
    if getattr(context.get_parameter_source("out"), "name", "") == "DEFAULT":
        out = out.parent
    if out.is_dir() or not out.suffix:
        out = out / (f"{party}.draft.toml" if party else "study.toml")
    if out.resolve() in {file.resolve() for file in files}:
        raise InputError(f"{out} is one of the files given. Give --out another .toml file.")
    if out.exists() and not force:
        raise InputError(f"{out} exists. Choose another with --out, or replace it with --force.")
    if not (label or merge) and (positive or task):
        raise InputError("--positive and --task describe a label. Name it with --label.")
    proposal: Proposal[Any]
    if party is None:
        proposal = (merging.merge if merge else proposing.propose)(files, label, positive, task)
        text, then = draft(proposal, out.parent), f"run: fedvrl check {shlex.quote(str(out))}"
        then += " --party NAME" * merge
        if merge and not proposal.label:
            proposal.notes.append(
                "No draft has a label, so the study can only link. To predict, add --label COLUMN."
            )
    else:
        proposal = proposing.propose_alone(files[0], party, label, positive, task)
        text = Draft.of(proposal, positive, out.parent).to_toml()
        then = "join it with the other parties' drafts: fedvrl init --merge DRAFT DRAFT"
    write_file(out, text)
    for note in proposal.notes:
        console.tell(note, "Note: ", "yellow")
    console.say(*summary(proposal), f"Wrote {out}. Read it over, then {then}")


def check_command(
    study: StudyFile,
    party: Annotated[
        str | None, typer.Option(metavar="NAME", help="Read only this party's file.")
    ] = None,
    methods: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="The methods to check, in place of the usual ones."),
    ] = None,
    engine: Engine = "paillier",
    sheet: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the privacy sheet of --party, for its officer."),
    ] = None,
) -> None:
    """Say how the files are understood, what would spoil the result, and what a run will cost."""
    from fedvrl.advice.display import render
    from fedvrl.advice.review import review
    from fedvrl.study import Study

    agreed = Study.load(study)
    if sheet and not party:
        raise InputError(f"A sheet is for one party. Add --party, such as --party {agreed.lead}.")
    with progress.step("Checking the files"):
        found = review(agreed, party, methods, engine)
    console.out.print(render(found))
    if sheet and party:
        from fedvrl.report.forecast import Forecast
        from fedvrl.report.page import page

        agreed.require_label()
        chosen = choose_methods(methods or DEFAULT_METHODS)
        forecast = Forecast.of(agreed, found.tables[party], chosen, choose_engine(engine))
        write_file(sheet, page("forecast", sheet=forecast))
        covered = ", ".join(forecast.transcripts)
        said = f"Wrote {sheet}, for {covered}. To cover other methods, name them with --methods."
        console.out.print(plain(said), soft_wrap=True)


def compare_command(
    study: Annotated[
        Path | None,
        typer.Argument(help="The study file. Without one, a synthetic bank and insurer."),
    ] = None,
    methods: Annotated[
        str, typer.Option(metavar="A,B", help=f"Any of: {', '.join(names())}.")
    ] = ",".join(names(lambda method: method.by_default)),
    engine: Engine = "paillier",
    runtime: Annotated[
        str, typer.Option(metavar="local|ray", help="In this process, or on Flower's Ray runtime.")
    ] = "local",
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write results.json, report.html and scores.csv here."),
    ] = None,
    value: console.Valued = "parties",
    as_json: AsJson = False,
) -> None:
    """Train each method in a simulation, and say which is worth it."""
    from simulations import compare

    console.run_and_show(
        lambda: compare(study, methods, engine=engine, runtime=runtime, out=out, value=value),
        lambda results: console.show_results(results, as_json),
    )
    if out is not None:
        console.tell(
            f"Wrote {out / 'report.html'}, {out / 'results.json'} and {out / 'scores.csv'}."
        )


def split_command(
    table: Annotated[str, typer.Argument(help="A table's file, or a public table's name.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files and the study go.")],
    label: Annotated[str | None, typer.Option(metavar="COL", help="The column to predict.")] = None,
    positive: Positive = None,
    task: TaskName = None,
    shared: Annotated[str, typer.Option(metavar="A,B", help="Columns for every party.")] = "",
    ignore: Annotated[str, typer.Option(metavar="A,B", help="Columns for no party.")] = "",
    parties: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Deal the other columns at random to N parties (default 2)."
        ),
    ] = None,
    party: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B", help="Or name each party and its columns, the lead first."
        ),
    ] = None,
    overlap: Annotated[
        float, typer.Option(metavar="F", help="The share of a party's rows that all parties have.")
    ] = 0.8,
    typos: Annotated[
        float, typer.Option(metavar="F", help="The share of a partner's identifier cells in error.")
    ] = 0.1,
    labels: Annotated[str, typer.Option(metavar="lead|all", help="Who has the label.")] = "lead",
    identifiers: Annotated[
        bool, typer.Option(help="Invent names, birth dates and postcodes to link on.")
    ] = True,
    seed: Annotated[int, typer.Option(metavar="N", help="Fixes every random choice.")] = 0,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder that holds the public tables.")
    ] = None,
) -> None:
    """Split one table among parties, with invented people, and write their study."""
    from simulations import split

    if party and parties is not None:
        raise InputError("--parties and --party both choose the parties. Give only one of them.")
    console.show_log(logging.INFO)
    study = split(
        table,
        label,
        positive=positive,
        task=task,
        shared=comma_list(shared),
        ignore=comma_list(ignore),
        parties=_columns_by_party(party) if party else 2 if parties is None else parties,
        overlap=overlap,
        typos=typos,
        labels=labels,
        identifiers=identifiers,
        seed=seed,
        data=data,
        out=out,
    )
    written = shlex.quote(str(out / "study.toml"))
    console.say(
        f"Wrote a file for each of {', '.join(study.names)}. Next: fedvrl compare {written}"
    )


def _columns_by_party(arguments: list[str]) -> dict[str, list[str]]:
    parties = {}
    for argument in arguments:
        name, equals, columns = argument.partition("=")
        if not equals or name.strip() in parties:
            raise InputError(
                f'Cannot use --party "{argument}". Give each party once, as NAME=COLUMN,COLUMN.'
            )
        parties[name.strip()] = comma_list(columns)
    return parties
