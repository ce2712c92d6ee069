"""Searches the bytes that really crossed the grid for what must stay with a party."""

import itertools

import numpy as np

from clients.session import Session
from fedvrl.crypto.paillier.keypair import PrivateKey
from fedvrl.features.encoding import Features
from fedvrl.messages.payload import wire_name
from simulations.federation import simulated_order

SAMPLED_ROWS = 12


class Secrets:
    """Watches the parties during a run, and collects the keys that they hold."""

    def __init__(self, monkeypatch):
        self.keys = set()
        keep = Session.keep

        def spy_on_keep(session, payload, slot=""):
            kind = wire_name(type(payload))
            if kind in ("own-secret", "run-secret"):
                self.keys.add(payload.key)
            elif kind == "kept-private-key":
                key = PrivateKey.from_bytes(payload.key)
                self.keys |= {payload.key, *spellings(int(key.p)), *spellings(int(key.q))}
            keep(session, payload, slot)

        monkeypatch.setattr(Session, "keep", spy_on_keep)
        for name in "key", "own_key":
            monkeypatch.setattr(Session, name, self._noting(getattr(Session, name)))

    def _noting(self, derive):
        def spy(session, purpose):
            self.keys.add(key := derive(session, purpose))
            return key

        return spy


def spellings(number):
    size = (number.bit_length() + 7) // 8
    return [number.to_bytes(size, "little"), number.to_bytes(size, "big"), str(number).encode()]


def find_leaks(federation, secrets):
    """A set of (what leaked, the kind of message that held it)."""
    needles = {}
    for key in secrets.keys:
        needles |= dict.fromkeys([key, key.hex().encode()], "key")
    columns = []
    for party in federation.parties.values():
        private = party.identity.private_bytes()
        needles |= dict.fromkeys([private[:32], private[32:], private[:32].hex().encode()], "key")
        needles |= cell_needles(party.table)
        for what, column in sent_order_columns(party):
            columns.append((what, column))
            needles |= dict.fromkeys(column_needles(column), what)
        needles |= dict.fromkeys(row_needles(party), "cell")
    needles = maybe_in(b"".join(sent.data for sent in federation.sent), needles)
    leaks = set()
    for sent in federation.sent:
        payload = sent.payload
        found = {what for needle, what in needles.items() if needle in sent.data}
        for values in columns_in(payload.model_dump()):
            found |= followed(values, columns)
        leaks |= {(what, payload.kind) for what in found}
    return leaks


def maybe_in(data, needles):
    """Drop most needles that ``data`` lacks, in one pass.

    Wherever a needle of seven bytes or more lies, its first seven cover an aligned word of four.
    """
    assert min(map(len, needles)) >= 7
    words = np.sort(np.frombuffer(data, "u4", len(data) // 4))
    heads = b"".join(needle[at : at + 4] for needle in needles for at in range(4))
    wanted = np.frombuffer(heads, "u4").reshape(-1, 4)
    seen = (words.take(words.searchsorted(wanted), mode="clip") == wanted).any(axis=1)
    return dict(itertools.compress(needles.items(), seen))


def cell_needles(table):
    rows, needles = table.take(np.arange(SAMPLED_ROWS)), {}
    texts = {
        "identifier": [*table.ids[-SAMPLED_ROWS:], *rows.identifiers.to_numpy().ravel()],
        "label": table.classes or (),
        "cell": [*rows.features.to_numpy().ravel(), *rows.shared.to_numpy().ravel()],
    }
    for what, values in texts.items():
        for value in values:
            if isinstance(value, float):
                needles[np.float64(value).tobytes()] = what
            if len(text := str(value)) >= 7:  # shorter ones turn up in ciphertext by chance
                for spelled in {text, text.lower()}:
                    needles |= dict.fromkeys(map(spelled.encode, ("utf-8", "utf-32-le")), what)
    return needles


def shuffled(party):
    training = party.table.take(~party.table.held_out)
    training = training.take(simulated_order(party.study, training))
    return training, Features.of(training, party.study).encode(training.features)


def sent_order_columns(party):
    training, encoded = shuffled(party)
    yield from (("cell", column) for column in encoded.T if column.std())
    if training.labels is not None:
        yield "label", training.labels
        if (positive := training.labels > 0).std():
            yield "label", positive


def column_needles(column):
    """A stretch of the column, as integers of any width."""
    if len(np.unique(column)) <= 2:
        stretch = column[:100]
        yield np.packbits(column[:96] > 0).tobytes()
        yield stretch.astype("i1").tobytes()
    else:
        stretch = column[:8]
    yield from (stretch.astype(width).tobytes() for width in ("i2", "i4", "i8", "f8"))


def row_needles(party):
    """The first two numeric cells of some rows, side by side as in a matrix."""
    for row in shuffled(party)[1][:SAMPLED_ROWS]:
        for pair in itertools.pairwise(row):
            if min(np.abs(pair)) > 256:
                yield from (np.array(pair, width).tobytes() for width in ("i4", "i8"))


def columns_in(tree):
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, np.ndarray):
        if tree.size:
            yield from tree.reshape(len(tree), -1).T
    elif isinstance(tree, list | tuple):
        if tree and all(isinstance(item, int | float) for item in tree):
            yield np.array(tree, dtype=float)
        else:
            for item in tree:
                yield from columns_in(item)


def followed(values, columns):
    """The kinds of those ``columns`` that ``values`` are, up to a scale, a shift and some noise."""
    alike = [(what, column) for what, column in columns if len(column) == len(values)]
    if not alike or not values.astype(float).std():
        return set()
    kinds, rows = zip(*alike, strict=True)
    return set(itertools.compress(kinds, abs(np.corrcoef(values.astype(float), rows)[0, 1:]) > 0.5))
