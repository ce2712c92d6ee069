"""A coordinator that stays up to score. After any break it listens anew, and the parties return."""

import logging
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from fedvrl import progress
from fedvrl.deployment.network import Address, without_remedy
from fedvrl.errors import FedvrlError
from strategies.hosting.coordinator import Coordinator, PartyMissing, coordinate
from strategies.hosting.run_plan import RunPlan
from strategies.scoring import ServingStrategy

log = logging.getLogger("fedvrl.coordinator")

_LONGEST_PAUSE = 60.0

Attend = Callable[[Coordinator], AbstractContextManager[object]]


def run_coordinator(
    plan: RunPlan,
    keys: Path,
    listen: Address,
    timeout: float,
    begin: Callable[[Coordinator], None],
    attend: Attend = nullcontext,
    here: str | None = None,
    check: Callable[[], None] = lambda: None,
) -> None:
    """``begin`` waits for the parties and follows the plan. If the plan serves, this never returns.

    ``attend`` surrounds each spell of listening. A refusal ends a service only if it has never
    been able to score, since only then is the command itself likely to be wrong. ``check`` may
    raise to end it, while it waits for the parties to return.
    """
    has_scored, pause, trouble = False, 0.0, ""

    def serve(coordinator: Coordinator) -> NoReturn:
        def announce() -> None:
            nonlocal has_scored, pause
            has_scored, pause = True, 0.0
            coordinator.announce("serving", f"Serving the {plan.serve} model.")
            log.info("Serving the %s model.", plan.serve)

        coordinator.serves = True
        strategy = ServingStrategy(plan.study, str(plan.serve), plan.store)
        strategy.on_open = announce
        try:
            with progress.step("Opening the service"):  # so that no round is shown as a step
                coordinator.run(strategy)
        except FedvrlError as error:
            coordinator.serves = has_scored or isinstance(error, PartyMissing)
            raise
        raise AssertionError

    def checked(coordinator: Coordinator) -> None:
        coordinator.serves = False
        check()
        coordinator.serves = True

    while True:
        with coordinate(plan.study, keys, listen, timeout=timeout, here=here) as coordinator:
            try:
                with attend(coordinator):
                    if not trouble:
                        listen = coordinator.address
                        begin(coordinator)
                        if not plan.serve:
                            return
                    else:
                        coordinator.serves = True
                        coordinator.wait_for_parties(math.inf, partial(checked, coordinator))
                        coordinator.pause(pause / 2)
                        pause = min(2 * pause + 1, _LONGEST_PAUSE)
                        replace(plan, methods=()).settle(coordinator)
                    serve(coordinator)
            except FedvrlError as error:
                if not coordinator.serves:
                    raise
                log.warning("%s The service waits.", trouble := without_remedy(str(error)))
                coordinator.fail(error)
