"""``fedvrl link``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvrl.cli import console
from fedvrl.cli.options import StudyFile, prepare_csv

if TYPE_CHECKING:
    from fedvrl.linkage.links import Links

_SCORE = "score"


def command(
    study: StudyFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file of links to write.")],
) -> None:
    """Link all the parties' rows in a simulation, and write who is who."""
    import pandas as pd

    from fedvrl.errors import InputError
    from fedvrl.linkage.plain import link_tables
    from fedvrl.linkage.steps import check_study
    from fedvrl.study import Study
    from fedvrl.tables.io.writing import write_csv
    from fedvrl.tables.party import load_party
    from simulations.evaluation.truth import linkage_accuracy
    from simulations.federation import simulated_encoding_key

    agreed = Study.load(study)
    check_study(agreed)
    if _SCORE in agreed.names:
        raise InputError(f'"{_SCORE}" heads a column of the links. Give that party another name.')
    prepare_csv(out, [study, *(party.data for party in agreed.parties.values())])

    tables = {name: load_party(agreed, name, need_label=False) for name in agreed.names}
    links = link_tables(tables, agreed, simulated_encoding_key(agreed))
    order = links.rows[agreed.lead].argsort()
    ids = {name: table.ids[links.rows[name][order]] for name, table in tables.items()}
    write_csv(pd.DataFrame({**ids, _SCORE: links.scores[order].round(4)}), out)

    for note in (*(note for table in tables.values() for note in table.notes), *links.warnings):
        console.tell(note, "Warning: ", "yellow")
    lines = _account(links)
    if links.caveat:
        lines.append(links.caveat)
    if len(links) and all(table.truth is not None for table in tables.values()):
        truth = "Against the truth: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}."
        lines.append(truth.format(**linkage_accuracy(tables, links.rows)))
    lines.append(f"Wrote {out}. A simulation: its key follows from seed {agreed.seed}.")
    console.out.print(console.plain("\n".join(lines)), soft_wrap=True)


def _account(links: "Links") -> list[str]:
    lines = []
    by_identifiers = bool(links.settings.identifiers)
    if by_identifiers:
        kinds = ", ".join(f"{found.column} ({found.kind})" for found in links.settings.identifiers)
        lines.append(f"Linked by {links.settings.method} on {kinds}.")
    for name, counts in links.counts.items():
        line = f"{name}: {counts.rows:,} rows"
        if by_identifiers:
            line += f", {counts.blank:,} blank, {counts.identical:,} identical to another"
            line += f", {counts.duplicates:,} duplicates"
            line += f", {counts.thin:,} with too little to link on" if counts.thin else ""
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
