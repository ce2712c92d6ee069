"""The commands that link, train and score in one process: ``link``, ``train`` and ``predict``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvrl.cli import console
from fedvrl.cli.console import Engine, StudyFile, party_files, prepare_csv
from fedvrl.errors import InputError
from fedvrl.methods import choose_engine, method_named, names

if TYPE_CHECKING:
    from fedvrl.linkage.links import Links

_SCORE = "score"
_SCORE_MEANINGS = {
    "binary": "A score is log-odds.",
    "regression": "A score is the predicted number.",
    "multiclass": "The probabilities come from a logit for each class.",
}


def link_command(
    study: StudyFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file of links to write.")],
) -> None:
    """Link all the parties' rows in a simulation, and write who is who."""
    import pandas as pd

    from fedvrl.linkage.plain import link_tables
    from fedvrl.linkage.steps import check_study
    from fedvrl.study import Study
    from fedvrl.tables.io.writing import write_csv
    from simulations.evaluation.truth import has_truth, linkage_accuracy
    from simulations.federation import simulated_encoding_key
    from simulations.restart import restartable

    agreed = Study.load(study)
    check_study(agreed)
    if _SCORE in agreed.names:
        raise InputError(f'"{_SCORE}" heads a column of the links. Give that party another name.')
    prepare_csv(out, [study, *(party.data for party in agreed.parties.values())])

    with restartable(agreed, out.parent, need_label=False) as (tables, _):
        links = link_tables(tables, agreed, simulated_encoding_key(agreed))
    order = links.rows[agreed.lead].argsort()
    ids = {name: table.take(links.rows[name][order]).ids for name, table in tables.items()}
    write_csv(pd.DataFrame({**ids, _SCORE: links.scores[order].round(4)}), out)

    for note in (*(note for table in tables.values() for note in table.notes), *links.warnings):
        console.warn(note)
    lines = _describe_links(links)
    if links.caveat:
        lines.append(links.caveat)
    if len(links) and has_truth(tables):
        truth = "Against the truth: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}."
        lines.append(truth.format(**linkage_accuracy(tables, links.rows)))
    lines.append(f"Wrote {out}. A simulation: its key follows from seed {agreed.seed}.")
    console.say(*lines)


def _describe_links(links: "Links") -> list[str]:
    lines = []
    by_identifiers = bool(links.settings.identifiers)
    if by_identifiers:
        kinds = ", ".join(f"{found.column} ({found.kind})" for found in links.settings.identifiers)
        lines.append(f"Linked by {links.settings.method} on {kinds}.")
    for name, counts in links.counts.items():
        line = f"{name}: {counts['rows']:,} rows"
        if by_identifiers:
            line += f", {counts['blank']:,} blank, {counts['identical']:,} identical to another"
            line += f", {counts['duplicates']:,} duplicates"
            line += f", {counts['thin']:,} with too little to link on" if counts["thin"] else ""
        if (pairs := links.pairs.get(name)) is not None:
            line += f"; {len(pairs.scores):,} matched"
            line += "" if pairs.threshold is None else f" at a score of {pairs.threshold:g} or more"
            line += ", with blocking" if pairs.blocked else ""
        lines.append(f"{line}.")
    total = f"{len(links):,} links" + (" across all parties" if len(links.rows) > 2 else "")
    if links.person_count < len(links):
        total += f", of {links.person_count:,} people"
    if links.estimated_precision is not None:
        rough = " (rough)" if links.rough else ""
        total += f", with an estimated precision of {links.estimated_precision:.3f}{rough}"
    return [*lines, f"{total}."]


def train_command(
    study: StudyFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the model's parts go.")],
    method: Annotated[
        str, typer.Option(metavar="M", help=f"One of: {', '.join(names(lambda m: m.federated))}.")
    ] = "linked",
    engine: Engine = "paillier",
) -> None:
    """Train one joint model in a simulation, and write each party's part of it."""
    from fedvrl.plan import plan
    from fedvrl.report.terminal import linkage_sentence
    from fedvrl.report.words import byte_size
    from fedvrl.study import Study
    from fedvrl.versions import VERSIONS
    from simulations.training import train_into

    agreed = Study.load(study)
    outcome = train_into(agreed, method, engine, out)
    lines = [
        f"Trained {method} in {outcome.seconds:.1f} s, with {outcome.rounds} rounds and "
        f"{byte_size(outcome.bytes)} of traffic."
    ]
    if (used := plan(agreed, method_named(method), choose_engine(engine)).engine.title) != engine:
        lines.append(f"It ran on the {used} engine: {engine} cannot serve it.")
    if outcome.linkage:
        lines.append(linkage_sentence(outcome.linkage))
    if agreed.holds_out:
        lines.append(f"{agreed.lead}'s held-out rows were not used. To use all, set holdout = 0.")
    folder = out if outcome.facts["in_use"] else out / VERSIONS / outcome.run_id
    lines += [
        f"Wrote a part and a private key for each of {', '.join(agreed.names)} in {folder}.",
        f"A simulation: its keys, shuffles and noise follow from seed {agreed.seed}.",
    ]
    console.say(*lines)


def predict_command(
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
    accept_changes: console.AcceptChanges = False,
) -> None:
    """Score the lead's rows across the parties, in a simulation. No label is needed."""
    from fedvrl.learning.parts import ModelPart
    from fedvrl.study import Study
    from fedvrl.tables.io.writing import write_csv
    from simulations.prediction import predict

    agreed, files = Study.load(study), party_files(data or [])
    prepare_csv(out, [study, *files.values(), *(party.data for party in agreed.parties.values())])
    scores = predict(agreed, model, files, reasons=reasons, accept_changes=accept_changes)
    write_csv(scores, out)
    linked = int(scores["linked"].sum())
    part = ModelPart.load(model, agreed.lead)
    console.say(
        f"Wrote {out}. Rows scored: {len(scores):,}, of which {linked:,} by the joint model and "
        f"{len(scores) - linked:,}, not linked, by {agreed.lead}'s local model.",
        f"{_SCORE_MEANINGS[agreed.task]}{part.joint.rounding(part.step)}",
    )
