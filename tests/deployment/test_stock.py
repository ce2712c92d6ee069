"""fedvrl's apps on a Flower federation that fedvrl did not start."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pandas as pd
import pytest

from clients.hosting import node as own_node
from clients.hosting.stock import client_app
from fedvrl import Model, Results, Study
from fedvrl.errors import InputError, Refusal, RunError
from fedvrl.learning.parts import ModelPart
from fedvrl.offline import inside_ray_home
from fedvrl.serving import checkpoint
from simulations.federation import InProcessGrid
from simulations.training import train
from strategies import LinkedStrategy, strategy_for
from strategies.hosting.reporting import for_lead
from strategies.hosting.run_plan import RunPlan
from strategies.protocols import housekeeping
from tests.deployment.stage import amend_consent, eventually, free_ports, real_party, staged
from tests.docs.programs import prepare_children, shown

PROJECT = Path(__file__).parents[2]


def node_config(root, name):
    folder = root / name
    return {"study": root / "study.toml", "party": name, "keys": folder, "out": folder / "out"}


def assert_in_process_model(root, study):
    parts = {name: ModelPart.load(root / name / "out/linked", name) for name in study.names}
    expected = train(study, "linked", engine="clear")
    pd.testing.assert_frame_equal(Model(parts.values()).coefficients(), expected.coefficients())
    for name in study.names:
        [use] = real_party(study, root, name).consent.ledger.uses()
        assert (use.method, use.run) == ("linked", parts[name].model)


@pytest.fixture
def federation(tmp_path, monkeypatch):
    """Nodes that connect one at a time, of which the first has nothing to do with fedvrl."""
    monkeypatch.setattr(housekeeping, "_POLL_SECONDS", 0)
    study = staged(tmp_path, ["linked", "dp-rados"])
    grid, connected = InProcessGrid(dict.fromkeys([2, 3, 4], client_app)), []
    configs = {name: node_config(tmp_path, name) for name in study.names}
    for node, config in zip([3, 4], configs.values(), strict=True):
        grid._nodes[node][1].node_config = config
    monkeypatch.setattr(grid, "_cross", lambda message: message)

    def get_node_ids():
        connected.extend(grid.get_node_ids()[len(connected) :][:1])
        return connected

    calls = {n: getattr(grid, n) for n in ("push_messages", "pull_messages", "send_and_receive")}
    return study, SimpleNamespace(get_node_ids=get_node_ids, **calls), configs


@pytest.mark.slow
def test_start_waits_for_its_nodes_and_returns_the_model_and_its_cost(federation, tmp_path):
    study, grid, _ = federation
    result = LinkedStrategy(study, engine="shares").start(grid)
    assert_in_process_model(tmp_path, study)
    outcome, metrics = result.outcome, result.train_metrics_clientapp
    assert list(result.arrays) == ["intercept"]  # the coordinator does not get the weights
    assert sum(m["round-bytes"] for m in metrics.values()) == metrics[outcome.rounds]["bytes"]
    assert metrics[outcome.rounds]["links"] == 160


@pytest.mark.slow
def test_a_circuit_goes_on_from_the_context_when_each_message_has_a_new_worker(
    federation, tmp_path
):
    _, grid, _ = federation
    with (tmp_path / "study.toml").open("a") as file:
        file.write("[trees]\ncount = 1\ndepth = 1\n")
    study = Study.load(tmp_path)
    for name in study.names:
        amend_consent(tmp_path, name, methods=["linked-trees"])
    strategy_for(study, "linked-trees").start(grid)
    model = Model(ModelPart.load(tmp_path / n / "out/linked-trees", n) for n in study.names)
    joined = pd.read_csv(tmp_path / "bank.csv").merge(pd.read_csv(tmp_path / "insurer.csv"))
    expected = train(study, "linked-trees", engine="clear").decision_function(joined)
    # The leaves are near 0.25. Real parties round at random, which can move their shrinkage a step.
    assert model.decision_function(joined) == pytest.approx(expected, abs=0.035)


def test_a_stock_node_obeys_its_own_consent_and_ledger(federation, tmp_path):
    study, grid, _ = federation
    with pytest.raises(Refusal, match='not consented to "rados"'):
        strategy_for(study, "rados", "shares").start(grid)
    strategy_for(study, "dp-rados").start(grid)
    with pytest.raises(Refusal, match="budget is spent"):
        strategy_for(study, "dp-rados").start(grid)


def test_a_node_whose_data_would_be_ignored_declines(federation, tmp_path):
    study, grid, configs = federation
    configs["insurer"]["data"] = tmp_path / "insurer.csv"
    with pytest.raises(InputError, match=r"insurer declined.*this run scores nothing"):
        housekeeping.find_parties(
            grid, study, 5, RunPlan(study, ("linked",), "shares", None).roll_call
        )
    both = RunPlan(study, ("linked",), "shares", "linked")
    assert set(housekeeping.find_parties(grid, study, 5, both.roll_call)[0]) == set(study.names)


def test_a_node_that_is_absent_or_badly_set_up_is_named(federation, tmp_path, caplog):
    study, grid, configs = federation
    amend_consent(tmp_path, "insurer", methods=["Alice Smith"])
    with pytest.raises(InputError, match="insurer declined: Its own file or settings") as failure:
        LinkedStrategy(study).start(grid)
    assert "Alice" in caplog.text and "Alice" not in str(failure.value)
    del configs["insurer"]["party"]
    with pytest.raises(RunError, match="No node answered for insurer within 0 seconds"):
        LinkedStrategy(study).start(grid, timeout=0)


@pytest.mark.parametrize(
    ("name", "old", "new", "party"),
    [
        ("insurer.csv", "P000001", "P999999", "insurer"),
        ("study.toml", "epsilon = 4", "epsilon = 3", "bank"),
    ],
)
def test_a_file_that_changes_between_two_messages_ends_the_run(
    federation, tmp_path, name, old, new, party
):
    study, grid, _ = federation
    strategy, file = LinkedStrategy(study, engine="shares"), tmp_path / name
    protocol = strategy.protocol

    def after_a_change(run):
        file.write_text(file.read_text().replace(old, new))
        return protocol(run)

    strategy.protocol = after_a_change
    with pytest.raises(Refusal, match=f"{party} declined: Its file changed"):
        strategy.start(grid)


def test_a_file_that_changes_while_it_is_read_is_not_trained_on(tmp_path, monkeypatch):
    study, load = staged(tmp_path), checkpoint.load_party

    def overtaken(*arguments, **options):
        table = load(*arguments, **options)
        (tmp_path / "bank.csv").write_text("a new export")
        return table

    monkeypatch.setattr(checkpoint, "load_party", overtaken)
    with pytest.raises(InputError, match="changed while it was read"):
        own_node.open_worker(study, "bank", tmp_path / "bank", out=tmp_path / "out")


def test_flowers_telemetry_is_off_even_if_flower_was_imported_first():
    program = (
        "from flwr.supercore import telemetry; before = telemetry.FLWR_TELEMETRY_ENABLED\n"
        "import clients; print(before, telemetry.FLWR_TELEMETRY_ENABLED)"
    )
    environment = {k: v for k, v in os.environ.items() if k != "FLWR_TELEMETRY_ENABLED"}
    said = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert said.split() == ["1", "0"]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@contextmanager
def running(command, port):
    on_loopback = ["--insecure", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*command, *on_loopback], start_new_session=True) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.skipif(os.name != "posix", reason="uses process groups")
@pytest.mark.slow
def test_a_stock_superlink_and_supernodes_train_the_in_process_model(tmp_path, monkeypatch):
    study, (link, *nodes) = staged(tmp_path, engine="paillier"), free_ports(3)
    prepare_children(tmp_path, monkeypatch)
    with inside_ray_home(), ExitStack() as stack:
        (home := Path(os.environ["FLWR_HOME"])).mkdir()
        (home / "config.toml").write_text(
            f'[superlink.my-federation]\naddress = "127.0.0.1:{link}"\ninsecure = true\n'
        )
        offline = "--disable-runtime-dependency-installation"
        stack.enter_context(running(["flower-superlink", offline], link))
        for name, port in zip(study.names, nodes, strict=True):
            own = {"link.example:8000": f"127.0.0.1:{link}", "'bank'": f"'{name}'"}
            own |= {"'/srv/study": f"'{tmp_path}/study", "'/srv": f"'{tmp_path / name}"}
            stack.enter_context(running(shown("supernode", own), port))
        eventually(lambda: is_listening(link))
        subprocess.run(shown("run", {"/srv": tmp_path}), cwd=PROJECT, check=True, timeout=900)
    results = Results.load(tmp_path / "results")
    assert for_lead(study, results) == Results.load(tmp_path / "bank/out")
    assert_in_process_model(tmp_path, study)


def test_flowers_internals_are_only_in_the_files_that_the_docs_name():
    public = r"flwr\.(app|clientapp|serverapp|serverapp\.strategy) import"
    users = {
        file.relative_to(PROJECT).as_posix()
        for package in ("fedvrl", "strategies", "clients", "simulations")
        for file in (PROJECT / package).rglob("*.py")
        if re.search(r"flwr\.\w", re.sub(public, "", file.read_text("utf-8")))
    }
    section = (PROJECT / "docs/how-it-works/architecture.md").read_text().split("internals\n")[1]
    assert users == set(re.findall(r"`(\S+\.py)`", section.partition("\n#")[0]))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"privacy": {"min_group": 77}}, "min_group under [privacy]"),
        ({"trees": {"depth": 1}, "min_gain": 0.5}, "depth under [trees]; min_gain under [study]"),
        ({"columns": {"age": {"bounds": [0, 9]}}}, "[columns]"),
    ],
)
def test_only_a_party_learns_which_settings_differ(federation, caplog, monkeypatch, changes, named):
    study, grid, _ = federation
    message = MagicMock(wraps=housekeeping._message)
    monkeypatch.setattr(housekeeping, "_message", message)
    with pytest.raises(Refusal, match=r"bank declined: .*screen names the settings\.$") as refusal:
        housekeeping.find_parties(grid, study.replace(**changes), 5)
    assert f"Its study and the coordinator's differ in: {named}." in caplog.messages
    assert "[" not in str(refusal.value)
    sent = [(call.args[0], bool(call.args[1].settings)) for call in message.call_args_list]
    assert sent == [(2, False), (3, False), (3, True)]  # node 2 is no party
