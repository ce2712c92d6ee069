"""Coordinating from the command line: as a third organisation, or as the lead."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from clients.hosting.flower import ResidentNode
from clients.hosting.node import close_the_books
from clients.hosting.worker import Worker
from fedvrl.cli.deployed import show
from fedvrl.deployment.network import Address
from fedvrl.errors import InputError
from fedvrl.files import make_folder
from strategies.hosting.coordinator import coordinate
from strategies.hosting.reporting import share_results
from strategies.hosting.run_plan import RunPlan


def coordinate_plan(
    plan: RunPlan,
    keys: Path,
    listen: str,
    timeout: float,
    wait: float,
    out: Path | None,
    as_json: bool,
) -> None:
    """Once there are results they are printed and saved, whatever else fails."""
    journal = plan.journal(keys if out is None else make_folder(out))
    with (
        ExitStack() as afterwards,
        coordinate(plan.study, keys, Address.parse(listen), timeout=timeout) as coordinator,
    ):
        coordinator.wait_for_parties(wait)
        results = plan.follow(coordinator, journal)
        afterwards.callback(show, results, as_json)
        if out is not None:
            afterwards.callback(results.save, out)
        share_results(coordinator, plan.study, results)
    journal.remove()


def host_as_lead(
    plan: RunPlan,
    name: str,
    open_worker: Callable[[], Worker],
    keys: Path,
    listen: str,
    timeout: float,
    wait: float,
    out: Path,
    as_json: bool,
) -> None:
    """The coordinator and the lead's node in one process. The node writes the results."""
    study, address = plan.study, Address.parse(listen)
    if study.coordinator != name:
        raise InputError(
            f"The study does not name {name} as its coordinator, so it needs --connect. With no "
            f'third organisation, both parties set coordinator = "{study.lead}" under [study].'
        )
    # Before anybody can connect: an error in the lead's file may quote a cell.
    worker, journal = open_worker(), plan.journal(out)
    with (
        ExitStack() as afterwards,
        coordinate(study, keys, address, timeout=timeout, here=name) as coordinator,
    ):
        afterwards.callback(close_the_books, worker)
        coordinator.host(name, ResidentNode(worker.answer).answer)
        coordinator.wait_for_parties(wait)
        results = plan.follow(coordinator, journal)
        afterwards.callback(show, results, as_json)
        share_results(coordinator, study, results)
    if worker.housekeeper.unsaved:
        raise worker.housekeeper.unsaved
    journal.remove()
