"""Linkage with every table at hand, for simulations. It gives the links that a run would."""

from collections.abc import Mapping

from fedvrl.linkage import cosine, steps
from fedvrl.linkage.as_of import with_months
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.linker import LinkProtocol, find_linker
from fedvrl.linkage.links import Links
from fedvrl.linkage.sending import encode, encode_in_pieces
from fedvrl.linkage.sifting import sift
from fedvrl.study import Study
from fedvrl.tables.batches import Table


def link_tables(
    tables: Mapping[str, Table],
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
    tables, lead = {name: tables[name] for name in study.names}, tables[study.lead].in_memory()
    if find_linker((settings or study.linkage).method).protocol is LinkProtocol.COSINES:
        scales = settings.scales if settings else cosine.seal_scales(lead, study, key)
        vectors = {
            name: cosine.vectors(
                table.in_memory(), study, scales, key, within_classes=within_classes
            )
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
    calendars = {name: t.sample.calendar for name, t in tables.items() if t.sample.calendar}
    sent = encode(lead, settings, key, within_classes=within_classes)
    files, sifted = {study.lead: sent}, {}
    for name in study.names[1:]:
        file = encode_in_pieces(tables[name], settings, key, within_classes=within_classes)
        file = file._replace(head=with_months(file.head, tables[name], calendars, key))
        if file.head.later and (sieve := steps.sieve_of(sent, settings)):
            files[name], sifted[name] = file.head, sift(sieve, *file)
        else:
            files[name] = file.whole()
    files[study.lead] = with_months(sent, lead, calendars, key)
    links = steps.match(study, settings, files, warnings, sifted)
    return links if any_partner else links.complete()
