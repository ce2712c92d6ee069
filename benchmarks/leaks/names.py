"""The coordinator names the people behind Bloom filters, from a public directory and no key.

It encodes the directory under a key of its own. Two keys give nearly the same geometry, so one set
of filters is a rotation of the other. Rows are first paired by how their similarities to the rest
are spread, and then the rotation and the pairs improve each other in turn.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from benchmarks import linkage_cases as cases
from benchmarks.leaks import Finding
from fedvrl.linkage import sending
from fedvrl.linkage.encodings import WORDS, EncodedRows
from fedvrl.messages.linkage import EncodeIdentifiers
from simulations.federation import Federation, load_tables, simulated_order
from strategies import LinkedStrategy

_OWN_KEY = bytes(32)
_NAMES = ["given_name", "surname"]
_DIMENSIONS = (*[32] * 20, *[64] * 5, *[128] * 5)


def measure(quick: bool = False) -> list[Finding]:
    rows, listed = (800, 1000) if quick else (4000, 12_000)
    everybody = cases.only(cases.generated(2 * listed, typos=0), _NAMES)[0]
    directory = everybody.drop_duplicates(_NAMES)[:listed]
    files = directory[:200], directory[:rows]
    named = [_named(files, directory, **linkage) for linkage in ({"method": "clk"}, {})]
    return [Finding("1: names, from the encodings", "share named", named[0], named[1], 1 / listed)]


def _named(files: cases.Files, directory: pd.DataFrame, **linkage: object) -> float:
    """The share of the partner's people whom the coordinator finds in the directory."""
    study = cases.study_of(files, **linkage)
    tables = load_tables(study)
    with TemporaryDirectory() as folder:
        federation = Federation(study, Path(folder), tables, record=True)
        federation.run(LinkedStrategy(study, engine="shares"))
    seen = [(sent.sender, sent.payload) for sent in federation.sent]
    settings = next(p.settings for _, p in seen if isinstance(p, EncodeIdentifiers))
    codes = next(p.codes for name, p in seen if name == "b" and isinstance(p, EncodedRows))
    public = cases.tables_of(cases.study_of((directory, directory), **linkage))["b"]
    own = sending.encode(public, settings, _OWN_KEY, within_classes=False).codes
    guessed = np.asarray(public.truth)[_aligned(_components(codes), _components(own))]
    truth = np.asarray(tables["b"].truth)[simulated_order(study, tables["b"])]
    return float(np.mean(guessed == truth))


def _components(codes: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(np.ascontiguousarray(codes[:, :WORDS]).view(np.uint8), axis=1)
    centred = normalize(bits - bits.mean(axis=0, dtype=np.float32))
    return PCA(max(_DIMENSIONS), svd_solver="randomized", random_state=0).fit_transform(centred)


def _spread(rows: np.ndarray) -> np.ndarray:
    """Quantiles of each row's similarity to the others, which no rotation changes."""
    ordered = np.sort(normalize(rows) @ normalize(rows).T, axis=1)
    quantiles = ordered[:, ((1 - np.geomspace(0.002, 1, 60)) * (len(rows) - 2)).astype(int)]
    return normalize(quantiles - quantiles.mean(axis=0))


def _aligned(seen: np.ndarray, own: np.ndarray) -> np.ndarray:
    """For each row that was seen, the row of the directory that it is taken for."""
    paired = (_spread(seen) @ _spread(own).T).argmax(axis=1)
    for count in _DIMENSIONS:
        left, _, right = np.linalg.svd(seen[:, :count].T @ own[paired, :count])
        alike = normalize(seen[:, :count] @ left @ right) @ normalize(own[:, :count]).T
        paired = (alike - alike.max(axis=0) / 2).argmax(axis=1)
    return paired
