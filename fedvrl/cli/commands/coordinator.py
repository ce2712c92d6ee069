"""``fedvrl coordinator``."""

from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli.deployed import Keys, Methods, RealEngine, Score, Timeout, Wait, attended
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

    With neither `--methods` nor `--score`, it runs local and linked. After a failure, the same
    command goes on from the methods that had finished.
    """
    with attended():
        from fedvrl.cli.hosting import coordinate_plan
        from fedvrl.study import Study
        from strategies.hosting.run_plan import RunPlan

        plan = RunPlan.asked(Study.load(study), methods, engine, score)
        coordinate_plan(plan, keys, listen, timeout, wait, out, as_json)
