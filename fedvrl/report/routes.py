"""The best method with linkage beside the best without: their gains, what each shows, and costs."""

from dataclasses import dataclass

from fedvrl.evaluation.quality import Value
from fedvrl.evaluation.results import MethodResult, StoredResults
from fedvrl.methods import Method, Need, method_named
from fedvrl.report.words import byte_size, duration


@dataclass(frozen=True)
class Route:
    method: Method
    ran: MethodResult
    gain: Value
    shows: str

    @property
    def sentence(self) -> str:
        cost = f"{duration(self.ran.seconds)}, {byte_size(self.ran.bytes)}"
        return (
            f"{self.method.name} gains {self.gain.value:+z.3f} ({cost}, {self.ran.rounds} rounds). "
            f"{self.shows}"
        )


def routes(results: StoredResults) -> tuple[Route, ...]:
    """The linked one and the linkage-free one, or none if either is lacking.

    Methods with noise buy something else with their loss, so they are set only against each other.
    """
    found = [
        Route(method, ran, ran.net_gain, _shows(method, results))
        for name, ran in results.methods.items()
        if (method := method_named(name)).federated and ran.net_gain
    ]
    for private in False, True:
        alike = sorted(
            (route for route in found if route.method.private == private),
            key=lambda route: route.gain.value,
        )
        best = {route.method.linked: route for route in alike}
        if len(best) == 2:
            return best[True], best[False]
    return ()


def _shows(method: Method, results: StoredResults) -> str:
    """In short. The privacy sheet has every message."""
    lead, hosted = results.lead, bool(results.study.get("coordinator"))
    host = lead if hosted else "The coordinator"
    if method.linked:
        seen = "how many people match, and not who" if hosted else "which scrambled people match"
        return f"Every party's identifiers leave it, scrambled. {host} learns {seen}."
    if Need.BAGS not in method.needs:
        sums = "noisy" if method.private else "exact"
        return f"No identifier leaves a party. {host} learns from {sums} sums over groups."
    unlabelled = not all(party.labels for party in results.parties.values())
    noisy = " and, with noise, their shares of positives" * unlabelled
    return (
        f"No identifier or row leaves a party. Partners learn {lead}'s groups{noisy}, and {lead} a "
        "few rounded figures about each partner's model."
    )
