"""The limits of the protection that bear on the runs in a set of results."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from fedvrl.evaluation.results import StoredResults
from fedvrl.learning.masking import GRID
from fedvrl.messages.knowledge import opens_moments
from fedvrl.messages.solve import WeighMoments
from fedvrl.methods import Need, choose_engine, engine_for, method_named
from fedvrl.privacy import cautions
from fedvrl.privacy.cautions import Caution

_SCORING = Caution(
    "Using a joint model reveals more than training it.",
    "Scoring a person tells the lead whether the partners know them, and a partner's share of a "
    "score can identify its row to someone who has its weights. So shares are rounded to "
    f"{GRID} in log-odds, or at most that share of a numeric label's standard deviation, and a "
    "real party consents to scoring separately, with a cap on rows. Scoring and held-out "
    "evaluation are not differentially private.",
)


def limits(results: StoredResults) -> list[Caution]:
    return list(dict.fromkeys(_limits(results)))


def _limits(results: StoredResults) -> Iterator[Caution]:
    runs = [(method_named(name), ran) for name, ran in results.methods.items() if ran.transcript]
    linkage = cast(Mapping[str, Any], results.study).get("linkage", {})
    if results.study.get("coordinator"):
        yield cautions.TRUST_BETWEEN_TWO
        for method, _ in runs:
            yield from cautions.BETWEEN_TWO if method.linked else method.cautions
        yield _SCORING
        return
    yield cautions.TRUST
    if identifiers := cautions.IDENTIFIERS.get(linkage.get("method")):
        yield identifiers  # whatever trained a model, scoring links
    for method, ran in runs:
        yield from method.cautions
        if not opens_moments(ran.transcript):
            yield from [cautions.BLIND] * (Need.MOMENTS in method.needs)
        elif Need.OWN_MOMENTS in method.needs:
            yield cautions.OWN_TOTALS
        elif method.linked and not method.private:
            yield cautions.MOMENTS
    yield _SCORING
    for method, ran in runs:
        if method.engines:
            weighted = any(entry.kind == WeighMoments.kind for entry in ran.transcript)
            yield from engine_for(method, choose_engine(results.engine), weighted=weighted).cautions
