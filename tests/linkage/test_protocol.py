from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import linkage_cases as cases
from fedvrl.errors import InputError, RunError
from fedvrl.linkage import cosine
from fedvrl.linkage.encodings import EncodedRows
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.plain import link_tables
from fedvrl.messages.linkage import DecryptCosines, EncodeIdentifiers
from fedvrl.study import Study
from simulations.federation import Federation, load_tables, simulated_encoding_key, simulated_order
from strategies.base import ProtocolStrategy
from strategies.methods.linked import LinkedStrategy
from strategies.protocols.linkage import link
from strategies.protocols.opening import share_secret
from strategies.rounds import ask_one, together

FILES = cases.generated(200)


class Linking(ProtocolStrategy):
    key_bits = 512

    def __init__(self, study, method="linked", then=None):
        super().__init__(study, method, "paillier")
        self.then = then

    def protocol(self, run):
        if self.then:
            yield from share_secret(run)
            yield from ask_one(run.lead, self.then)
        _, self.links = yield from together(share_secret(run), link(run))


def run(study, folder, method="linked"):
    """The links in the unshuffled tables, which must be the plain twin's; and the traffic."""
    tables = load_tables(study)
    federation, strategy = Federation(study, folder, tables, record=True), Linking(study, method)
    federation.run(strategy)
    rows = {n: simulated_order(study, t)[strategy.links.rows[n]] for n, t in tables.items()}
    key = simulated_encoding_key(study)
    plain = link_tables(tables, study, key, within_classes=method == "linked-labels")
    assert all(np.array_equal(rows[name], plain.rows[name]) for name in tables)
    assert np.array_equal(strategy.links.scores, plain.scores)
    assert strategy.links.settings == plain.settings
    return rows, federation.sent


def shared_study(parties=2, rows=60, ages=8, **changes):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "age": 20.0 + rng.integers(0, ages, rows),
            "town": rng.choice(["Aberdeen", "Bristol", None], rows),
            "y": rng.integers(0, 2, rows),
        }
    )
    frames = [
        people.sample(frac=1, random_state=n).assign(**{f"x{n}": np.arange(rows) % 5})
        for n in range(parties)
    ]
    return frames, Study(
        label="y",
        holdout=0,
        shared=["age", "town"],
        linkage={"method": "cosine"},
        parties={
            name: {"data": frame, "labels": True}
            for name, frame in zip("abc", frames, strict=False)
        },
        **changes,
    )


@pytest.mark.parametrize("method", ["clk", "exact"])
def test_a_run_gives_the_plain_links_and_sends_no_identifier(tmp_path, method):
    rows, sent = run(cases.study_of(FILES, method=method), tmp_path)
    assert len(rows["a"]) > 30
    traffic = b"".join(message.data for message in sent).lower()
    values = {
        v for file in FILES for c in ("surname", "date_of_birth") for v in file[c] if len(v) > 6
    }
    assert not [
        v for v in values for form in (v, v.replace("-", "")) if form.lower().encode() in traffic
    ]
    assert all(m.payload.classes is None for m in sent if isinstance(m.payload, EncodedRows))


@pytest.mark.parametrize("method", ["clk", "exact"])
def test_encodings_under_another_key_are_unrelated(tmp_path, method):
    study = cases.study_of(FILES, method=method)
    first, second = (
        {
            row.tobytes()
            for m in run(study.replace(seed=seed), tmp_path)[1]
            if isinstance(m.payload, EncodedRows)
            for row in m.payload.codes
            if row.any()
        }
        for seed in (0, 1)
    )
    assert len(first) > 300
    assert first.isdisjoint(second)


def test_linked_labels_links_only_within_a_class(tmp_path):
    a, b = (f.assign(x=np.arange(200) % 3, y=f["entity"].astype(int) % 2) for f in FILES)
    b.loc[:19, "y"] = 1 - b["y"][:20]
    study = Study(
        label="y",
        holdout=0,
        linkage={"identifiers": list(FILES[0].columns[1:])},
        parties={
            "a": {"data": a, "labels": True, "truth": "entity"},
            "b": {"data": b.rename(columns={"x": "z"}), "labels": True, "truth": "entity"},
        },
    )
    rows, _ = run(study, tmp_path, "linked-labels")
    assert np.array_equal(a["y"][rows["a"]], b["y"][rows["b"]])
    assert 76 <= len(rows["a"]) <= 82


def test_linked_labels_needs_everybodys_labels(tmp_path):
    with pytest.raises(InputError, match=r"b has none. Set labels = true"):
        run(cases.study_of(FILES), tmp_path, "linked-labels")


@pytest.mark.parametrize(
    ("parties", "method"), [(2, "linked"), (3, "linked"), (2, "linked-labels")]
)
def test_encrypted_cosine_gives_its_plain_twins_links(tmp_path, parties, method):
    frames, study = shared_study(parties)
    rows, sent = run(study, tmp_path, method)
    alike = ["age", "town", "y"] if method == "linked-labels" else ["age", "town"]
    joined = [
        f[alike].iloc[r].reset_index(drop=True) for f, r in zip(frames, rows.values(), strict=True)
    ]
    assert len(joined[0]) == 60
    assert all(other.equals(joined[0]) for other in joined)
    assert b"aberdeen" not in b"".join(message.data for message in sent).lower()


def test_the_lead_decrypts_only_masked_cosines(tmp_path):
    def opened():
        return [
            m.payload.value
            for m in run(shared_study(ages=1)[1], tmp_path)[1]
            if isinstance(m.payload, DecryptCosines.Reply)
        ]

    [residues] = opened()
    values = [
        int.from_bytes(residues[at : at + 64], "little") for at in range(0, len(residues), 64)
    ]
    assert len(values) == 3
    assert all(value.bit_length() > 400 for value in values)  # three bare products fill 96 bits
    assert all(abs(a - b).bit_length() > 400 for a, b in pairwise(values))


def test_cosine_refuses_too_many_vectors_before_encrypting_and_cuts_are_a_remedy(tmp_path):
    size = {"rows": cosine.MAX_VECTORS + 500, "ages": 10**6}
    _, study = shared_study(**size)
    federation = Federation(study, tmp_path, record=True)
    with pytest.raises(InputError, match=r"limit of 1,500.*clk.*rados.*cuts"):
        federation.run(Linking(study))
    assert max(len(message.data) for message in federation.sent) < 2000
    _, study = shared_study(**size, columns={"age": {"cuts": [3e5, 6e5]}})
    assert len(run(study, tmp_path)[0]["a"]) == size["rows"]


@pytest.mark.parametrize(
    "request_",
    [
        EncodeIdentifiers(settings=LinkSettings(method="clk")),
        DecryptCosines(partner="b", count=1, ciphertexts=b""),
    ],
)
def test_a_party_that_agreed_to_exact_serves_no_other_linkage(tmp_path, request_):
    study = cases.study_of(FILES, method="exact")
    with pytest.raises(RunError, match=r'no part of|links by "exact"'):
        Federation(study, tmp_path).run(Linking(study, then=request_))


def test_the_manuals_own_linker_runs_in_the_protocol(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/guides/flower.md").read_text()
    exec(manual.split("## A linker of")[1].split("```python")[1].split("```")[0], {})
    rows, _ = run(cases.study_of(FILES, method="initials"), tmp_path)
    assert len(rows["a"]) > len(cases.link(FILES, method="exact"))
    assert list(FILES[0]["entity"][rows["a"]]) == list(FILES[1]["entity"][rows["b"]])


def test_an_installed_package_adds_a_linker_by_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "even_linker.py").write_text(
        "from fedvrl.linkage.exact import ExactLinker\n"
        "class Even(ExactLinker):\n"
        "    def encode(self, *arguments):\n"
        "        codes = super().encode(*arguments)\n"
        "        return codes * (codes[:, :1] % 2 == 0)\n"
    )
    (record := tmp_path / "even_linker-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: even-linker\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(
        "[fedvrl.linkers]\neven = even_linker:Even\ngone = even_linker:Gone\n"
        "other = builtins:dict\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    rows, _ = run(cases.study_of(FILES, method="even"), tmp_path / "run")
    assert 0 < len(rows["a"]) < len(cases.link(FILES, method="exact"))
    assert list(FILES[0]["entity"][rows["a"]]) == list(FILES[1]["entity"][rows["b"]])
    with pytest.raises(InputError, match='Did you mean "even"'):
        cases.link(FILES, method="evem")
    for broken in "gone", "other":
        with pytest.raises(InputError, match=rf'"{broken}".*subclass of fedvrl.linkage.Linker'):
            cases.link(FILES, method=broken)


@pytest.mark.parametrize("parties", [pytest.param(2, marks=pytest.mark.slow), 3])
@pytest.mark.parametrize(("blind", "rounds"), [(False, 10), (True, 15)])
def test_training_with_cosine_takes_few_rounds_even_with_small_groups_to_count(
    tmp_path, parties, blind, rounds
):
    frames, study = shared_study(parties, rows=300)
    frames[0] = frames[0].assign(kind=np.where(np.arange(300) < 40, "rare", "common"))
    frames[1] = frames[1][:200]
    specs = {name: {"data": f, "labels": True} for name, f in zip("abc", frames, strict=False)}
    study = study.replace(parties=specs, privacy={"blind_solve": blind})
    strategy = LinkedStrategy(study)
    strategy.key_bits = 512
    Federation(study, tmp_path).run(strategy)
    assert "decrypt-counts" in {entry.kind for entry in strategy.outcome.transcript}
    by_pattern = (3 + blind) * (parties > 2)  # the label's counts, any axes, and the lead's totals
    assert strategy.outcome.rounds <= rounds + by_pattern


def test_a_party_describes_its_rows_once_for_all_methods_and_again_if_they_change(tmp_path):
    study = cases.study_of(FILES)
    party, described = Federation(study, tmp_path).parties[study.lead], []

    def describe(rows, _study):
        described.append(rows)
        return len(described)

    def asked(key):
        return party.once(describe, party.training_rows(key))

    assert [asked(bytes(32)), asked(bytes(32)), asked(b"1" * 32)] == [1, 1, 2]
    others = party.table.take(np.arange(50))
    assert [party.once(describe, others), party.once(describe, others)] == [3, 4]
