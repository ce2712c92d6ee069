"""With no third organisation, one command at the lead is its node and the coordinator."""

import json
import shutil

import pytest

from clients import run_party
from fedvrl import Results, Study
from fedvrl.deployment.processes import in_background
from simulations.runtimes.rehearsal import prepare_roles
from tests.deployment.stage import free_ports, model_files, staged, write_study


@pytest.mark.slow
def test_the_lead_hosts_the_run_and_its_own_messages_are_no_traffic(cli, tmp_path):
    write_study(tmp_path)
    file, address = tmp_path / "study.toml", f"127.0.0.1:{free_ports(1)[0]}"
    file.write_text(file.read_text().replace("[study]", '[study]\ncoordinator = "bank"'))
    prepare_roles(Study.load(file), tmp_path, ["dp-rados"], "paillier")
    shutil.copytree(tmp_path / "coordinator", tmp_path / "bank", dirs_exist_ok=True)
    keys = tmp_path / "insurer"
    partner = in_background(
        lambda: run_party(file, "insurer", connect=address, keys=keys, out=keys / "out", wait=120)
    )
    ran = cli(
        *("party", file, "--name", "bank", "--listen", address, "--methods", "dp-rados", "--json"),
        *("--keys", tmp_path / "bank", "--out", tmp_path / "bank/out", "--wait", 120),
    )
    assert ran.status == 0, ran.err
    assert ran.err.count("Joining a run of dp-rados.") == 1  # the partner's, whose log is here too
    assert partner.result(120) == [keys / "out/dp-rados"]
    assert len(model_files(tmp_path)) == 4
    assert json.loads(ran.out) == json.loads((tmp_path / "bank/out/results.json").read_text())
    result = Results.load(tmp_path / "bank/out").methods["dp-rados"]
    crossed = [e.bytes for e in result.transcript if "insurer" in (e.sender, e.receiver)]
    assert result.bytes == sum(crossed) < sum(e.bytes for e in result.transcript)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ([], "Give --connect"),
        (["--connect", "127.0.0.1", "--listen", "127.0.0.1"], "Give --connect"),
        (["--connect", "127.0.0.1", "--methods", "linked"], "Only the coordinator chooses"),
        (["--listen", "127.0.0.1:0"], "needs --connect"),
    ],
)
def test_a_party_either_connects_or_is_named_as_the_host(cli, tmp_path, options, reason):
    staged(tmp_path)
    ran = cli("party", tmp_path / "study.toml", "--name", "bank", *options)
    assert (ran.status, reason in ran.err) == (2, True)
