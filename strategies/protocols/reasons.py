"""Preparing the circuit of ``linked-trees`` to give reasons, where every partner consents."""

import numpy as np

from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.roles import expect_sizes
from fedvrl.learning.trees.reasons import TYPICAL, TYPICAL_ROWS, ReasonPlan
from fedvrl.messages.reasons import OutlineCauses, PlanReasons
from fedvrl.methods import BackEnd
from strategies.rounds import Protocol, Run, ask_all


def plan_reasons(run: Run, word_bytes: int) -> Protocol[tuple[ReasonPlan | None, dict[str, Words]]]:
    """The plan, and the coordinator's part of the further inputs. Two rounds, or none."""
    if not run.reasons:
        return None, {}
    outlines = (yield from ask_all(run, OutlineCauses())).values()
    plan = ReasonPlan(count=run.reasons, parties=tuple(each.causes for each in outlines))
    yield from ask_all(run, PlanReasons(plan=plan))
    if run.plan.back_end is BackEnd.TWO_PARTIES:
        return plan, {}
    parts = [each.typical for each in outlines]
    expect_sizes(parts, [each.cuts * TYPICAL_ROWS * word_bytes for each in plan.parties])
    return plan, {TYPICAL: np.concatenate(parts).view(f"<u{word_bytes}").reshape(-1, TYPICAL_ROWS)}
