"""Bloom filters need a consent that names them, and stored models go on with that one line."""

from dataclasses import replace

import pandas as pd
import pytest

from benchmarks import linkage_cases as cases
from clients.policy.consent import load_consent
from fedvrl import InputError, Model, Study
from fedvrl.errors import Refusal
from fedvrl.linkage.encodings import EncodedRows
from fedvrl.linkage.rows_to_score import open_for_scoring
from simulations.federation import Federation
from simulations.prediction import scoring_federation
from strategies import LinkedStrategy, ScoringStrategy
from tests.released.observed import new_rows

FILES = cases.generated(60)


def allow(federation, study, folder, line=""):
    """Give the last party the linkers of a consent file that has this line."""
    *others, name = study.names
    pins = "".join(f'{other} = "SHA256:{"0" * 64}"\n' for other in others)
    (folder / "consent.toml").write_text(f'{line}\nmethods = ["linked"]\n[peers]\n{pins}')
    linkers = load_consent(folder / "consent.toml", study, name).linkers
    party = federation.parties[name]
    party.consent = replace(party.consent, linkers=linkers)


def test_training_by_bloom_filters_is_refused_before_any_is_sent(tmp_path):
    study = cases.study_of(FILES, method="clk")
    federation = Federation(study, tmp_path, record=True)
    allow(federation, study, tmp_path)
    with pytest.raises(Refusal, match=r'linkers = \["keys", "exact", "clk"\]'):
        federation.run(LinkedStrategy(study, engine="shares"))
    assert not any(isinstance(sent.payload, EncodedRows) for sent in federation.sent)


@pytest.mark.parametrize("name", ["clk-contacts", "rados"])
def test_a_stored_model_whose_study_names_no_method_needs_the_line(golden, tmp_path, name):
    folder, scores = golden / "3e56b28/models" / name, []
    study, model = Study.load(folder / "study.toml"), Model.load(folder)
    assert study.linkage.method == "keys"
    tables = {
        party: open_for_scoring(study, party, file)(model.parts[party].profile)
        for party, file in new_rows(study).items()
    }

    def score(line):
        federation = scoring_federation(study, folder, tables, scores.append)
        allow(federation, study, tmp_path, line)
        return federation.run(ScoringStrategy(study, model.method))

    with pytest.raises(Refusal, match='"clk"'):
        score("")
    assert score('linkers = ["clk"]').facts["linker"] == "clk"
    assert scores[0]["linked"].equals(pd.read_csv(folder / "scores.csv")["linked"])


def test_a_threshold_needs_its_method_however_the_study_is_made():
    study = cases.study_of(FILES)
    for make in (
        lambda: cases.study_of(FILES, threshold=0.8),
        lambda: study.replace(linkage={"threshold": 0.8}),
    ):
        with pytest.raises(InputError, match='add the line method = "clk"'):
            make()
    assert study.replace(linkage={"method": "keys", "threshold": 0.1}).linkage.threshold == 0.1
    assert study.digest() == study.replace(linkage={"method": "clk"}).digest()
