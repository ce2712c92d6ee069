"""Linkage with every table at hand, for simulations. It gives the links that a run would."""

from collections.abc import Mapping

from fedvrl.linkage import cosine, steps
from fedvrl.linkage.as_of import with_months
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.linker import LinkProtocol, find_linker
from fedvrl.linkage.links import Links
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable


def link_tables(
    tables: Mapping[str, PartyTable],
    study: Study,
    key: bytes,
    *,
    within_classes: bool = False,
    settings: LinkSettings | None = None,
    new_rows: bool = False,
    any_partner: bool = False,
) -> Links:
    """Link all the rows given: to every partner, or to ``any_partner`` that knows the person.

    With a training's ``settings``, or with ``new_rows``, each of the lead's is linked on its own.
    """
    steps.check_study(study, within_classes=within_classes)
    tables = {name: tables[name] for name in study.names}
    if find_linker((settings or study.linkage).method).protocol is LinkProtocol.COSINES:
        scales = settings.scales if settings else cosine.seal_scales(tables[study.lead], study, key)
        vectors = {
            name: cosine.vectors(table, study, scales, key, within_classes=within_classes)
            for name, table in tables.items()
        }
        ours = vectors[study.lead].distinct
        products = {name: ours @ vectors[name].distinct.T for name in study.names[1:]}
        files = {name: own.rows for name, own in vectors.items()}
        links = cosine.match(study, scales, files, products, new_rows=new_rows or bool(settings))
        return links if any_partner else links.complete()
    warnings: list[str] = []
    if settings is None:
        described = {name: steps.describe(table, study) for name, table in tables.items()}
        settings, warnings = steps.agree(study, described, new_rows=new_rows)
    files = {
        name: steps.encode(table, settings, key, within_classes=within_classes)
        for name, table in tables.items()
    }
    calendars = {name: table.calendar for name, table in tables.items() if table.calendar}
    files = {name: with_months(file, tables[name], calendars, key) for name, file in files.items()}
    links = steps.match(study, settings, files, warnings)
    return links if any_partner else links.complete()
