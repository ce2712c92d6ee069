"""The coordinator as a ServerApp, for a stock SuperLink whose SuperNodes run fedvrl's ClientApp."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedvrl.deployment import DEFAULT_WAIT
from fedvrl.errors import FedvrlError, InputError
from fedvrl.evaluation.results import REPORT_FILE, RESULTS_FILE
from fedvrl.files import make_folder, set_aside
from fedvrl.study import Study
from strategies.hosting.parties import Parties
from strategies.hosting.reporting import share_results
from strategies.hosting.run_plan import RunPlan
from strategies.protocols.housekeeping import find_parties

server_app = ServerApp()
"""Its run config has ``study`` and ``out``, and may have ``methods``, ``engine``, ``score``,
``use`` and ``wait``. They mean what they do for ``fedvrl coordinator``."""


@server_app.main()
def coordinator(grid: Grid, context: Context) -> None:
    try:
        _coordinate(
            grid, {key: str(value) for key, value in context.run_config.items() if value != ""}
        )
    except FedvrlError as error:
        print(f"Error: {error}")
        raise error from None  # so that Flower lists the run as failed


def _coordinate(grid: Grid, config: dict[str, str]) -> None:
    if not {"study", "out"} <= config.keys():
        raise InputError("The run config needs study and out: whole paths on the SuperLink's host.")
    study, out = Study.load(config["study"]), make_folder(Path(config["out"]))
    plan = RunPlan.asked(study, *map(config.get, ("methods", "engine", "score", "value", "use")))
    for earlier in (RESULTS_FILE, REPORT_FILE) * plan.reports:
        set_aside(out / earlier)  # flwr run exits with 0 even after a failure
    journal = plan.journal(out)
    wait = float(config.get("wait", DEFAULT_WAIT))
    nodes, holdings = find_parties(grid, study, wait, plan.roll_call)
    parties = Parties(grid, nodes)
    results = plan.follow(parties, journal, holdings)
    if not plan.reports:
        print(*results.notes)
        return
    print(results)
    try:
        share_results(parties, study, results)
    finally:
        results.save(out)
    journal.remove()
