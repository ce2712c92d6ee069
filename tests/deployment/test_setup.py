"""Keys, consent files and addresses: what a first-time operator can get wrong."""

import shutil
import socket
from dataclasses import replace

import pytest

from clients.hosting.worker import Worker
from clients.policy.consent import load_consent
from fedvrl.deployment import credentials
from fedvrl.deployment.credentials import PartyKeys, load_node_key, public_pem
from fedvrl.deployment.network import Address
from fedvrl.errors import InputError, Refusal
from fedvrl.messages.opening import Hello
from tests.deployment.stage import amend_consent, real_party, staged


def test_keygen_keeps_secrets_private_and_never_replaces_them(cli, tmp_path):
    made = cli("keygen", "bank", "--out", tmp_path)
    own = PartyKeys.load(tmp_path, "bank")
    assert f'bank = "{own.fingerprint}"' in made.out
    assert load_node_key(tmp_path, "bank") == public_pem(own.node_key.public_key())
    assert own.identity.private_bytes().hex() not in made.out + (tmp_path / "bank.pub").read_text()
    assert cli("keygen", "coordinator", "--host", "::1", "--out", tmp_path).status == 0
    for name, options in ("bank", []), ("coordinator", ["--host", "localhost"]):
        secret = tmp_path / f"{name}.secret"
        before = secret.read_bytes()
        assert not secret.stat().st_mode & 0o077
        assert cli("keygen", name, *options, "--out", tmp_path).status == 2
        assert secret.read_bytes() == before


def test_a_secret_that_others_can_read_gets_a_warning(tmp_path, caplog):
    secret, _ = PartyKeys.generate("bank").save(tmp_path)
    PartyKeys.load(tmp_path, "bank")
    assert not caplog.text
    secret.chmod(0o644)
    PartyKeys.load(tmp_path, "bank")
    assert "chmod 600" in caplog.text


@pytest.mark.parametrize(("days", "said"), [(730, ""), (59, "expires on"), (-0.5, "expired on")])
def test_a_certificate_warns_ahead_of_its_expiry(tmp_path, monkeypatch, caplog, days, said):
    monkeypatch.setattr(credentials, "_CERTIFICATE_DAYS", days)
    credentials.make_certificate(tmp_path, ["localhost"])
    try:
        credentials.load_certificate(tmp_path)
        text = caplog.text
    except InputError as error:
        text = f"Refused: {error}"
    assert said in text and ("keygen coordinator again" in text) == bool(said)
    assert text.startswith("Refused") == (days < 0)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["coordinator"], "--host"),
        (["coordinator", "--host", "https://localhost:9443"], "without a scheme or a port"),
        (["bank", "--host", "localhost"], "nobody connects to a party"),
        (["../bank"], "cannot name a party"),
    ],
)
def test_keygen_explains_bad_arguments(cli, tmp_path, arguments, reason):
    made = cli("keygen", *arguments, "--out", tmp_path)
    assert (made.status, list(tmp_path.iterdir())) == (2, [])
    assert reason in made.err


def test_the_consent_that_keygen_writes_allows_nothing(cli, tmp_path):
    study = staged(tmp_path)
    cli("keygen", "bank", "--out", tmp_path / "new")
    with pytest.raises(InputError, match="allows nothing yet"):
        load_consent(tmp_path / "new/bank.consent.toml", study, "bank")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"engines": ["clear"]}, "protects nothing"),
        ({"min_key_bits": 1024}, "min_key_bits should be greater than or equal to 2048"),
        ({"methods": ["rado"]}, 'Did you mean "rados"'),
        ({"methods": ["scoring"]}, "scored_rows"),
        ({"method": ["linked"]}, 'Unknown key "method" at the top. Did you mean "methods"'),
        ({"epsilon": 1}, r"It belongs under \[budget\]"),
        ({"methods": ["dp-rados"], "budget": {}}, "needs a total epsilon and delta"),
        ({"budget": {"epsilon": float("inf")}}, r"\[budget\] should be a finite number"),
        ({"peers": {}}, 'needs insurer = "SHA256'),
        ({"peers": {"insurer": "SHA256:abc"}}, "all 64 digits"),
        ({"format": 2}, "format should be 1"),
    ],
)
def test_a_bad_consent_is_explained(tmp_path, changes, reason):
    study = staged(tmp_path)
    with pytest.raises(InputError, match=reason):
        load_consent(amend_consent(tmp_path, "bank", **changes), study, "bank")


def test_scoring_is_a_consent_of_its_own_with_a_cap_over_all_runs(tmp_path):
    study = staged(tmp_path)
    plan = Hello(run_id="0" * 32, study=study.digest(), method="scoring", engine="paillier")
    with pytest.raises(Refusal, match=r'not consented to "scoring".*sets scored_rows'):
        load_consent(amend_consent(tmp_path, "bank", budget={}), study, "bank").check_run(plan)
    path = amend_consent(tmp_path, "bank", budget={"scored_rows": 100})
    load_consent(path, study, "bank").check_run(plan)
    load_consent(path, study, "bank").charge_scoring(plan, 60)
    with pytest.raises(Refusal, match="needs scored_rows = 60, and 40 is left"):
        load_consent(path, study, "bank").charge_scoring(plan, 60)


def test_a_rehearsal_consents_to_the_engine_that_a_method_really_runs_on(tmp_path):
    study = staged(tmp_path, ["linked", "linked-trees"], "paillier")
    assert real_party(study, tmp_path, "bank").consent.engines == {"paillier", "shares"}


def test_no_short_cut_of_a_simulation_reaches_the_network(tmp_path):
    party = real_party(staged(tmp_path), tmp_path, "bank")
    with pytest.raises(Refusal, match="takes no seed"):
        Worker(replace(party, seed=0))
    for change, reason in [
        ({"engines": frozenset({"clear"})}, "protects nothing"),
        ({"min_key_bits": 1024}, "no key under 2048"),
        ({"pinned": None}, "fingerprints"),
        ({"ledger": None}, "ledger"),
    ]:
        with pytest.raises(Refusal, match=reason):
            Worker(replace(party, consent=replace(party.consent, **change)))


def test_the_coordinator_names_what_is_wrong_with_its_set_up(cli, tmp_path):
    staged(tmp_path)
    folder = tmp_path / "coordinator"

    def coordinator(listen="127.0.0.1:0"):
        study = tmp_path / "study.toml"
        ran = cli("coordinator", study, "--keys", folder, "--listen", listen, "--wait", 0)
        return ran.status, ran.err.splitlines()[-1]

    status, said = coordinator()
    assert (status, "bank, insurer did not connect" in said) == (1, True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, said = coordinator(f"127.0.0.1:{taken.getsockname()[1]}")
    assert (status, "Cannot listen" in said) == (2, True)
    (folder / "coordinator.secret").unlink()
    assert "coordinator.secret is missing" in coordinator()[1]
    shutil.copy(folder / "bank.pub", folder / "insurer.pub")
    assert "does not hold insurer's public key" in coordinator()[1]
    (folder / "insurer.pub").unlink()
    assert "Ask insurer for the file" in coordinator()[1]


def test_addresses_have_a_default_port_and_may_be_ipv6():
    assert Address.parse("localhost") == ("localhost", 9443)
    assert str(Address.parse("[::1]:80")) == "[::1]:80"
    for text in "https://localhost", "localhost:99999", "::1", "":
        with pytest.raises(InputError, match="is no address"):
            Address.parse(text)
