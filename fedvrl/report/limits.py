"""What the protocols leave unprotected. The sheet states those limits that bear on its runs."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from fedvrl.evaluation.results import Results
from fedvrl.learning.masking import GRID
from fedvrl.methods import LINKED
from fedvrl.privacy.knowledge import opens_moments
from fedvrl.report.findings import Caution

_ON_GROUPS = {"rados", "drl", "radoboost"}

_TRUST = Caution(
    "Everyone is trusted to follow the rules.",
    "The protection is against roles that run the protocol as written and study what they see. "
    "The coordinator must be none of the parties, and must share what it knows with none of them.",
)
_IDENTIFIERS = {
    "clk": Caution(
        "Scrambled identifiers are still personal data.",
        "They are Bloom filters, and there are published attacks by which whoever holds such "
        "filters re-identifies people. The coordinator can also recognise a person across a "
        "model's training and its scorings.",
    ),
    "exact": Caution(
        "Scrambled identifiers are still personal data.",
        "The coordinator sees which are equal, and can recognise a person across a model's "
        "training and its scorings. Whoever also has the key can test a guessed name.",
    ),
    "cosine": Caution(
        "Linking on the shared columns shows their pattern.",
        "The coordinator sees how alike every two rows are, which gives the shared columns' "
        "values away up to a linear map.",
    ),
}
_LINKED = Caution(
    "Linked training is encrypted, and not differentially private.",
    "The totals that the coordinator ends with hold two-way tables, small cells included. Two "
    "columns that differ in a single linked row give that joined row away, and so do two runs that "
    "differ by one row. Merging small categories removes the common case and is no guarantee. "
    "blind_solve = true is the remedy.",
)
_BLIND = Caution(
    "A blind solve hides the totals, and is not differentially private.",
    "The coordinator still gets the model, and in a linked run the counts of categories. The "
    "party that holds the key sees the totals after a secret rotation, which can give away a "
    "partner that has only one or two columns.",
)
_CLASSES = Caution(
    "Linking by class shows the labels.",
    "In linked-labels, the coordinator learns the class of each scrambled identifier.",
)
_GROUPS = Caution(
    "Group sums are exact.",
    "Outside dp-rados they carry no noise. Small groups are pooled, which is no guarantee: two "
    "runs that differ by one row give that row away.",
)
_OWN_TOTALS = Caution(
    "In rados, each party shows exact totals over its own table.",
    "They count the rows in every pair of its categories, however few. Less the totals of a linked "
    "run, they describe the rows that were not linked.",
)
_SCORING = Caution(
    "Using a joint model reveals more than training it.",
    "Scoring a person tells the lead whether the partners know them, and a partner's share of a "
    "score can identify its row to someone who has its weights. So shares are rounded to "
    f"{GRID}, and a real party consents to scoring separately, with a cap on rows. Scoring and "
    "held-out evaluation are not differentially private.",
)
_NOISE = Caution(
    "Differential privacy covers one row of one party's table.",
    "It is lost once those rows serve another method or scoring; a party may allow dp-rados alone. "
    "Each run spends budget. A label or shared column that several parties hold is released once "
    "by each.",
)
_COLLUSION = {
    "paillier": Caution(
        "If two parties collude,", "they learn which of their rows were linked to each other."
    ),
    "shares": Caution(
        "If the first two parties collude,",
        "they learn every party's joined rows, because the shares engine uses them as its helpers. "
        "Any further party must consent to that engine.",
    ),
}


def limits(results: Results) -> Iterator[Caution]:
    ran = {name for name, result in results.methods.items() if result.transcript}
    study = cast(Mapping[str, Any], results.study)
    opened = {name for name in ran if opens_moments(results.methods[name].transcript)}
    yield _TRUST
    if identifiers := _IDENTIFIERS.get(study.get("linkage", {}).get("method")):
        yield identifiers  # whatever trained a model, scoring links
    if opened & set(LINKED):
        yield _LINKED
    if ran - opened - {"dp-rados", "radoboost"}:
        yield _BLIND
    if "linked-labels" in ran:
        yield _CLASSES
    if ran & _ON_GROUPS:
        yield _GROUPS
    if "rados" in opened:
        yield _OWN_TOTALS
    if "dp-rados" in ran:
        yield _NOISE
    yield _SCORING
    if ran - {"dp-rados"} and results.engine in _COLLUSION:
        yield _COLLUSION[results.engine]
