"""The run secret, which every party gets and the coordinator never has."""

from fedvrl.errors import MalformedMessage
from fedvrl.messages.opening import AcceptSecret, SealSecret
from strategies.rounds import Protocol, Run, ask, ask_one


def share_secret(run: Run) -> Protocol[None]:
    """Two rounds, or none if it is done. A request that follows in the second may use it."""
    if run.has_secret:
        return
    secrets = yield from ask_one(run.lead, SealSecret(roster=run.roster))
    if set(secrets.sealed) != set(run.names[1:]):
        raise MalformedMessage(f"{run.lead} did not seal the run secret for each other party.")
    yield from ask(
        {name: AcceptSecret(roster=run.roster, sealed=box) for name, box in secrets.sealed.items()}
    )
    run.has_secret = True
