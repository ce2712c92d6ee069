"""``fedvrl coordinator``."""

from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli.deployed import Keys, Methods, RealEngine, Score, Timeout, Wait, attended, show
from fedvrl.cli.options import AsJson, StudyFile
from fedvrl.deployment.defaults import DEFAULT_PORT, DEFAULT_TIMEOUT, DEFAULT_WAIT


def command(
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
) -> None:
    """Coordinate a study between parties on other machines. Reads no data file.

    With neither `--methods` nor `--score`, it runs local and linked.
    """
    with attended():
        from fedvrl.deployment.network import Address
        from fedvrl.files import make_folder
        from fedvrl.study import Study
        from strategies.hosting.coordinator import coordinate
        from strategies.hosting.run_plan import RunPlan

        plan = RunPlan.of(
            Study.load(study), methods or ("" if score else "local,linked"), engine, score
        )
        if out is not None:
            make_folder(out)
        with coordinate(plan.study, keys, Address.parse(listen), timeout=timeout) as coordinator:
            coordinator.wait_for_parties(wait)
            results = plan.follow(coordinator)
        if out is not None:
            results.save(out)
    show(results, as_json)
