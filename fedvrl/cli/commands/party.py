"""``fedvrl party``."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli.deployed import Keys, Methods, RealEngine, Score, Timeout, Wait, attended, show
from fedvrl.cli.options import AsJson, StudyFile
from fedvrl.deployment.defaults import DEFAULT_TIMEOUT, DEFAULT_WAIT
from fedvrl.errors import InputError


def command(
    study: StudyFile,
    name: Annotated[str, typer.Option(metavar="PARTY", help="This party's name in the study.")],
    connect: Annotated[
        str | None, typer.Option(metavar="HOST[:PORT]", help="The coordinator.")
    ] = None,
    keys: Keys = Path(),
    consent: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default NAME.consent.toml, beside the keys."),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For its model parts, its log and its reports.")
    ] = Path("out"),
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The lead's rows to score, or a partner's to look up."),
    ] = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    wait: Wait = DEFAULT_WAIT,
    reasons: Annotated[
        int, typer.Option(min=0, metavar="N", help="At the lead: add what raised each score most.")
    ] = 0,
    as_json: AsJson = False,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Host the run: where the partner connects."),
    ] = None,
    methods: Methods = "",
    engine: RealEngine = "",
    score: Score = None,
) -> None:
    """Take part in a study, beside your own file. Needs only an outgoing connection.

    A lead that the study names as its `coordinator` gives `--listen` in place of `--connect`,
    and chooses what to run as `fedvrl coordinator` does.
    """
    if (connect is None) == (listen is None):
        raise InputError("Give --connect HOST, the coordinator; or, to host the run, --listen.")
    if connect and (methods or engine or score):
        raise InputError("Only the coordinator chooses --methods, --engine and --score.")
    with attended():
        from clients.hosting.node import connection_of, open_worker, take_part
        from fedvrl.study import Study

        agreed = Study.load(study)
        opening = partial(open_worker, agreed, name, keys, consent, out, data, reasons=reasons)
        if connect is None:
            from fedvrl.cli.hosting import host_as_lead
            from strategies.hosting.run_plan import RunPlan

            plan = RunPlan.asked(agreed, methods, engine, score)
            host_as_lead(plan, name, opening, keys, str(listen), timeout, wait, out, as_json)
            return
        with closing(connection_of(agreed, name, keys, connect, timeout)) as connection:
            worker = opening()
            try:
                take_part(worker, connection, wait)
            finally:
                if worker.housekeeper.results:
                    show(worker.housekeeper.results, as_json)
