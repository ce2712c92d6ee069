"""The file in which a real party states its consent. It is its own, and is never sent."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from clients.policy.consent import Consent
from fedvrl.crypto.paillier.keypair import KEY_BITS
from fedvrl.errors import InputError
from fedvrl.methods import SCORING, choose_engine, choose_federated
from fedvrl.privacy.ledger import Budget, Ledger
from fedvrl.study import Study
from fedvrl.study.toml import explain, read_toml

TEMPLATE = """\
# What this party agrees to. Whatever is not allowed here is refused.
format = 1
methods = []              # such as "linked", "linked-trees", "dp-linked", "rados" or "dp-rados"
engines = ["paillier"]    # add "shares" only if you trust its two helpers not to collude
min_links = 100           # a linked run with fewer links is refused
two_party = false         # true lets the lead be the coordinator too, with no third organisation

[budget]                  # totals over all runs, kept in the ledger
epsilon = 0               # for dp-linked and dp-rados
delta = 0
scored_rows = 0           # rows of the lead's that may be scored, held-out rows included

[peers]                   # each other party's fingerprint, got from that party directly
# insurer = "SHA256:..."
"""


class _ConsentFile(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: Literal[1] = 1
    methods: list[str] = []
    engines: list[str] = ["paillier"]
    min_links: int = Field(default=100, ge=0)
    min_key_bits: int = Field(default=KEY_BITS, ge=KEY_BITS)
    reveal_proportions: bool = False
    two_party: bool = False
    reveal_reasons: bool = False
    ledger: str | None = None
    budget: Budget = Budget()
    peers: dict[str, str] = {}


def load_consent(path: Path, study: Study, name: str) -> Consent:
    """Read party ``name``'s consent. Its ledger is ``NAME.ledger`` beside the file, unless set."""
    study.party(name)
    text = read_toml(path, "consent file", "fedvrl keygen writes one for you to fill in.")
    try:
        stated = _ConsentFile.model_validate(text)
        for engine in map(choose_engine, stated.engines):
            if not engine.protects:
                raise InputError(
                    f'The "{engine.name}" engine protects nothing. Remove it from engines.'
                )
        if SCORING.name in stated.methods:
            raise InputError("Scoring is no method. Allow it with scored_rows under [budget].")
        methods = {choose_federated(method) for method in stated.methods}
        if stated.budget.scored_rows:
            methods.add(SCORING)
        if not methods:
            raise InputError('It allows nothing yet. Name what you allow: methods = ["linked"].')
        for method in methods:
            if method.private and not (stated.budget.epsilon and stated.budget.delta):
                raise InputError(f"{method.name} needs a total epsilon and delta under [budget].")
        return Consent(
            methods=frozenset(method.name for method in methods),
            engines=frozenset(stated.engines),
            pinned={peer: _pin(stated, peer) for peer in study.names if peer != name},
            min_key_bits=stated.min_key_bits,
            min_links=stated.min_links,
            reveal_proportions=stated.reveal_proportions,
            two_party=stated.two_party,
            reveal_reasons=stated.reveal_reasons,
            ledger=Ledger(path.parent / (stated.ledger or f"{name}.ledger"), stated.budget),
        )
    except ValidationError as error:
        sections = {"": _ConsentFile.model_fields, "budget": Budget.model_fields, "peers": {}}
        raise InputError(f"{path}: {explain(error, sections)}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _pin(stated: _ConsentFile, peer: str) -> str:
    pin = stated.peers.get(peer, "")
    if not re.fullmatch(r"SHA256:[0-9a-f]{64}", pin):
        raise InputError(
            f'It needs {peer} = "SHA256:..." under [peers], with all 64 digits. Get the '
            f"fingerprint that fedvrl keygen printed from {peer} directly, not through the "
            "coordinator."
        )
    return pin
