"""The opening of every linkage-free run: rules, label proportions where needed, then blocks."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Int64s
from fedvrl.crypto.paillier.arithmetic import Encryptor, ciphertexts_from_bytes, trivial
from fedvrl.messages.rados import (
    AcceptWeights,
    ApplyWeights,
    ChooseRules,
    DecryptOperator,
    EncryptWeights,
    FormBags,
    FormBlocks,
    FormedBags,
    FormedBlocks,
    ShowWeights,
    UnmaskOperator,
)
from fedvrl.methods import BackEnd
from fedvrl.rados.blocks import Setting
from fedvrl.rados.matching import count_blocks, match
from strategies.protocols.join import expect_shape
from strategies.protocols.opening import publish_keys, share_secret
from strategies.rounds import Protocol, Run, ask, ask_all, ask_each, ask_one, together


def form_blocks(run: Run) -> Protocol[dict[str, FormedBlocks]]:
    """Two rounds, and up to six more if a party labels its rows from proportions.

    Afterwards each party keeps its block rows, ready for a hidden join.
    """
    setting = Setting.of(run.study, run.method)
    _, formed = yield from together(share_secret(run), _form(run, setting))
    run.facts["rows"] = {name: blocks.rows for name, blocks in formed.items()}
    note_own_fits(run, {n: len(b.shape.feature_terms) / b.rows for n, b in formed.items()})
    if setting.unlabelled:
        run.facts["proportions"] = setting.estimator
    return formed


def note_own_fits(run: Run, terms_a_row: Mapping[str, float]) -> None:
    """Real partners also train on the lead's held-out people, which the verdict must allow for."""
    if fits := [terms_a_row[name] for name in run.names[1:] if run.study.parties[name].labels]:
        run.facts["terms_a_row"] = float(f"{sum(fits):.1g}")


def _form(run: Run, setting: Setting) -> Protocol[dict[str, FormedBlocks]]:
    rules = yield from ask_one(run.lead, ChooseRules())
    if setting.labels_rows:
        yield from share_proportions(run, setting, rules)
    return (yield from ask_all(run, FormBlocks(rules=rules)))


Scalar = TypeVar("Scalar", bound=np.generic)


def share_proportions(run: Run, setting: Setting, rules: bytes) -> Protocol[None]:
    """Up to five rounds, after which each party without labels has estimated its own."""
    bags = yield from ask(dict.fromkeys([run.lead, *setting.unlabelled], FormBags(rules=rules)))
    pairs = {name: match([bags[run.lead].tree, bags[name].tree]) for name in setting.unlabelled}
    counts = {name: count_blocks(bags[name].tree, pair[:, 1]) for name, pair in pairs.items()}
    for name, count in counts.items():
        if count == 1:
            warn_of_one_bag(run, name)
        elif count <= bags[name].columns + 1 or setting.estimator == "alternating":
            run.warn(
                f"In {run.method.name}, {name} can work out {run.lead}'s share of positives in "
                f"each of {count} bags. A real lead must consent with reveal_proportions; "
                'rados with proportions = "auto" shows them to no party.'
            )
    if run.plan.back_end is BackEnd.PLAIN:
        yield from _operators_in_clear(run, bags, pairs)
    else:
        yield from _operators_under_paillier(run, bags, pairs, counts)


def warn_of_one_bag(run: Run, party: str) -> None:
    run.warn(
        f"{party} has no labels, and the shared columns form no blocks that it and {run.lead} "
        "both have, so its columns add nothing. List columns that both hold, coded alike, under "
        "shared; or give it labels."
    )


def _operators_under_paillier(
    run: Run, bags: Mapping[str, FormedBags], pairs: Mapping[str, Int64s], counts: Mapping[str, int]
) -> Protocol[None]:
    """The coordinator sees only ciphertexts, and residues under masks that it lacks."""
    keys, encrypted = yield from together(
        publish_keys(run, "proportions", [run.lead]), ask_one(run.lead, EncryptWeights())
    )
    key = keys.public[run.lead]
    weights = ciphertexts_from_bytes(key, encrypted, bags[run.lead].tree.parents.shape)
    encryptor = Encryptor(key, sum(len(bags[name].tree.parents) for name in pairs))
    zero = trivial(key, [0])[0]
    masked = yield from ask(
        {
            name: ApplyWeights(
                key=keys.published[run.lead],
                ciphertexts=encryptor.rerandomise(
                    _laid_out(weights, pair, bags[name], zero)
                ).tobytes(),
            )
            for name, pair in pairs.items()
        }
    )
    decrypted = yield from ask_each(
        (run.lead, DecryptOperator(party=name, bags=counts[name], sealed=reply))
        for name, reply in masked.items()
    )
    yield from ask(
        {
            name: UnmaskOperator(residues=reply)
            for name, reply in zip(masked, decrypted, strict=True)
        }
    )


def _operators_in_clear(
    run: Run, bags: Mapping[str, FormedBags], pairs: Mapping[str, Int64s]
) -> Protocol[None]:
    shown = yield from ask_one(run.lead, ShowWeights())
    for values in shown.weights, shown.proportions:
        expect_shape(run.lead, values.shape, bags[run.lead].tree.parents.shape)
    yield from ask(
        {
            name: AcceptWeights(
                weights=_laid_out(shown.weights, pair, bags[name], 0),
                proportions=_laid_out(shown.proportions, pair, bags[name], -1),
            )
            for name, pair in pairs.items()
        }
    )


def _laid_out(
    values: NDArray[Scalar], pairs: Int64s, receiver: FormedBags, filler: NDArray[Scalar] | int
) -> NDArray[Scalar]:
    """The lead's ``values`` in the order of the receiver's bags."""
    laid_out = np.full((len(receiver.tree.parents), *values.shape[1:]), filler, values.dtype)
    laid_out[pairs[:, 1]] = values[pairs[:, 0]]
    return laid_out
