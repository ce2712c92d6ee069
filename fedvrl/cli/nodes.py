"""The commands for real nodes: ``keygen``, ``coordinator``, ``party`` and ``rehearse``."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedvrl.cli import console
from fedvrl.cli.console import AsJson, StudyFile, party_files
from fedvrl.deployment import DEFAULT_METHODS, DEFAULT_PORT, DEFAULT_TIMEOUT, DEFAULT_WAIT
from fedvrl.errors import FedvrlError, InputError, RunError
from fedvrl.files import make_folder, write_file
from fedvrl.methods import names
from fedvrl.resources import shortage

if TYPE_CHECKING:
    from clients.hosting.worker import Worker
    from fedvrl.deployment.network import Address
    from fedvrl.results import Results
    from strategies.hosting.coordinator import Coordinator
    from strategies.hosting.run_plan import RunPlan

DEPLOYED_METHODS = names(lambda method: not method.ideal)

Methods = Annotated[
    str, typer.Option(metavar="A,B", help=f"Any of: {', '.join(DEPLOYED_METHODS)}.")
]
RealEngine = Annotated[
    str, typer.Option(metavar="E", help="How the join is hidden: paillier or shares.")
]
Score = Annotated[
    str | None,
    typer.Option(metavar="M", help="Score the lead's new rows with this method's model."),
]
Serve = Annotated[
    str | None,
    typer.Option(metavar="M", help="Stay up, and score the lead's requests with this model."),
]
Api = Annotated[
    str | None,
    typer.Option(metavar="HOST[:PORT]", help="With `--serve`: where the lead answers requests."),
]
Use = Annotated[
    str | None,
    typer.Option(
        metavar="ID",
        help="Put this version into use at every party. With `new`: what this run trains.",
    ),
]
Keys = Annotated[Path, typer.Option(metavar="DIR", help="The folder with this role's key files.")]
Timeout = Annotated[
    float, typer.Option(min=1, metavar="SECONDS", help="The silence after which a role is missing.")
]
Wait = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for the others to start.")
]


@contextmanager
def _running_a_node() -> Iterator[Event]:
    """Log each step of the block, and end it with one message on Ctrl-C or SIGTERM.

    Once the block has set the event, it is a service, for which that is the usual end.
    """
    from fedvrl.deployment.processes import exit_without_waiting

    console.show_log(logging.INFO)
    try:
        yield (serving := Event())
    except (KeyboardInterrupt, SystemExit):  # main turns SIGTERM into SystemExit
        exit_without_waiting(0 if serving.is_set() else RunError.exit_status)
        if not serving.is_set():
            raise RunError("Stopped before the run had finished.") from None
        console.tell("Stopped serving.")
    except Exception as error:
        known = error if isinstance(error, FedvrlError) else shortage(error)
        exit_without_waiting((known or RunError).exit_status)
        raise
    finally:
        console.show_log()
        console.err.show_cursor()  # an abandoned step leaves its progress bar open


def keygen_command(
    name: Annotated[str, typer.Argument(help="A party's name in the study, or `coordinator`.")],
    host: Annotated[
        list[str] | None,
        typer.Option(help="For the coordinator: a name or address that parties will connect to."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the files.")] = Path(),
) -> None:
    """Make one role's keys, on its own machine."""
    if name == "coordinator":
        _make_coordinator_keys(out, host)
    else:
        _make_party_keys(out, name, host)


def _make_coordinator_keys(folder: Path, hosts: list[str] | None) -> None:
    from fedvrl.deployment import credentials

    if not hosts:
        raise InputError("Say what the parties will connect to: --host NAME_OR_ADDRESS.")
    certificate = credentials.make_certificate(folder, hosts)
    console.say(
        f"Keep {folder / credentials.COORDINATOR_SECRET} on this machine.",
        f"Give {folder / credentials.CERTIFICATE} to each party. Its fingerprint is:",
        credentials.certificate_fingerprint(certificate),
    )


def _make_party_keys(folder: Path, name: str, hosts: list[str] | None) -> None:
    from clients.policy.consent import TEMPLATE
    from fedvrl.deployment.credentials import PartyKeys
    from fedvrl.study.definition import check_party_name
    from fedvrl.study.toml import toml_key

    if hosts:
        raise InputError("Only the coordinator has a --host: nobody connects to a party.")
    check_party_name(name)
    keys = PartyKeys.generate(name)
    secret, public = keys.save(folder)
    consent = folder / f"{name}.consent.toml"
    if not consent.exists():
        write_file(consent, TEMPLATE)
    console.say(
        f"Keep {secret} on this machine.",
        f"Give {public} to the coordinator.",
        f"Say what {name} allows in {consent}.",
        "Give each other party this line for its [peers], directly and not via the coordinator:",
        f'{toml_key(name)} = "{keys.fingerprint}"',
    )


def coordinator_command(
    study: StudyFile,
    methods: Methods = "",
    engine: RealEngine = "paillier",
    score: Score = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST[:PORT]", help="Where the parties connect.")
    ] = f"0.0.0.0:{DEFAULT_PORT}",
    keys: Keys = Path(),
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the results here.")] = None,
    as_json: AsJson = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    wait: Wait = DEFAULT_WAIT,
    value: console.Valued = "parties",
    use: Use = None,
    serve: Serve = None,
) -> None:
    """Coordinate a study between parties on other machines. Reads no data file.

    With no `--methods`, `--score`, `--serve` or `--use ID`, it runs local and linked. After a
    failure, the same command goes on from the methods that had finished.
    """
    with _running_a_node() as serving:
        from fedvrl.deployment.network import Address
        from fedvrl.study import Study
        from strategies.hosting.run_plan import RunPlan

        plan = RunPlan.asked(Study.load(study), methods, engine, score, value, use, serve)
        if out is not None:
            make_folder(out)
        _coordinate(plan, keys, Address.parse(listen), timeout, wait, out, as_json, serving)


def party_command(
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
        typer.Option(
            metavar="FILE", help="Its rows for --score; in a run without that, those to train on."
        ),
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
    value: console.Valued = "",
    use: Use = None,
    accept_changes: console.AcceptChanges = False,
    serve: Serve = None,
    api: Api = None,
    api_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The API's TLS certificate, as PEM.")
    ] = None,
    api_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The key of that certificate.")
    ] = None,
) -> None:
    """Take part in a study, beside your own file. Needs only an outgoing connection.

    A lead that the study names as its `coordinator` gives `--listen` in place of `--connect`,
    and chooses what to run as `fedvrl coordinator` does.
    """
    if (connect is None) == (listen is None):
        raise InputError("Give --connect HOST, the coordinator; or, to host the run, --listen.")
    if connect and (methods or engine or score or value or use or serve):
        raise InputError(
            "Only the coordinator chooses --methods, --engine, --score, --serve, --value and --use."
        )
    if (listen and bool(serve) != bool(api)) or ((api_cert or api_key) and not api):
        raise InputError(
            "A service needs --serve METHOD where it is hosted, and --api at the lead."
        )
    with _running_a_node() as serving, ExitStack() as stack:
        from clients.hosting.front import Front
        from clients.hosting.node import connection_of, open_worker, take_part
        from fedvrl.study import Study

        agreed = Study.load(study)
        front = Front.of(api, api_cert, api_key) if api else None

        def opening() -> "Worker":
            options: dict[str, Any] = {"reasons": reasons, "accept_changes": accept_changes}
            worker = open_worker(
                agreed, name, keys, consent, out, data, **options, serves=bool(api)
            )
            if front and worker.desk:
                stack.enter_context(front.answering(worker.desk, out))
            return worker

        if connect is None:
            from fedvrl.deployment.network import Address
            from strategies.hosting.run_plan import RunPlan

            plan = RunPlan.asked(agreed, methods, engine, score, value, use, serve)
            address = Address.parse(str(listen))
            if agreed.coordinator != name:
                raise InputError(
                    f"The study does not name {name} as its coordinator, so it needs --connect. "
                    f'With no third organisation, both parties set coordinator = "{agreed.lead}" '
                    "under [study]."
                )
            # The file is read before anybody can connect, since an error in it may quote a cell.
            _coordinate(plan, keys, address, timeout, wait, out, as_json, serving, lead=opening())
            return
        with closing(connection_of(agreed, name, keys, connect, timeout)) as connection:
            worker = opening()
            try:
                take_part(worker, connection, wait)
            finally:
                if connection.has_served:
                    serving.set()
                if worker.housekeeper.results:
                    console.show_results(worker.housekeeper.results, as_json)


def _coordinate(
    plan: "RunPlan",
    keys: Path,
    listen: "Address",
    timeout: float,
    wait: float,
    out: Path | None,
    as_json: bool,
    serving: Event,
    lead: "Worker | None" = None,
) -> None:
    """Run the plan. Once there are results they are printed and saved, whatever else fails.

    If the ``lead`` hosts the run, its node is served in this process, and saves the results.
    """
    from clients.hosting.flower import ResidentNode
    from clients.hosting.node import attending, log_spending
    from strategies.hosting.reporting import share_results
    from strategies.hosting.service import run_coordinator
    from strategies.index import IndexStore

    plan = replace(plan, store=IndexStore((out or keys) / "index"))
    study, journal = plan.study, plan.journal(out or keys)

    def attend(coordinator: "Coordinator") -> AbstractContextManager[None]:
        if not lead:
            return nullcontext()
        coordinator.on_status = lead.hear
        coordinator.host(study.lead, ResidentNode(lead.answer).answer)
        return attending(lead)

    def begin(coordinator: "Coordinator") -> None:
        coordinator.wait_for_parties(wait)
        results = plan.follow(coordinator, journal)
        if plan.reports or not plan.serve or results.notes:
            afterwards.callback(console.show_results, results, as_json)
        if plan.reports:
            if out and not lead:
                afterwards.callback(results.save, out)
            share_results(coordinator, study, results)
        if plan.serve:
            conclude()
            serving.set()

    def conclude() -> None:
        afterwards.close()
        if lead and lead.housekeeper.unsaved:
            raise lead.housekeeper.unsaved
        journal.remove()

    with ExitStack() as afterwards:
        if lead:
            afterwards.callback(log_spending, lead)
        run_coordinator(plan, keys, listen, timeout, begin, attend, study.lead if lead else None)
        conclude()


def rehearse_command(
    study: StudyFile,
    methods: Methods = DEFAULT_METHODS,
    engine: RealEngine = "paillier",
    score: Score = None,
    data: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PARTY=FILE", help="For `--score` or `--serve`, in place of the study's file."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the results, the models and the parties' logs."),
    ] = None,
    value: console.Valued = "parties",
    as_json: AsJson = False,
    accept_changes: console.AcceptChanges = False,
    serve: Serve = None,
    api: Api = None,
) -> None:
    """Try a real deployment on this machine: separate processes, TLS and throw-away keys."""
    with _running_a_node() as serving:
        from simulations.runtimes.rehearsal import Service, rehearse

        def show(results: "Results") -> None:
            console.show_results(results, as_json)
            if serve:
                serving.set()

        files, service = party_files(data or []), Service.asked(serve, api, out, show)
        console.run_and_show(
            lambda: rehearse(
                study, methods, engine, out, score, files, value, accept_changes, service
            ),
            show,
        )
