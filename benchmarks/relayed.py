"""Real parties, each a process, that reach a coordinator in this process through a relay."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tomli_w

from benchmarks.relay import Relay, relaying
from fedvrl.deployment import DEFAULT_TIMEOUT
from fedvrl.study import Study
from fedvrl.study.toml import read_toml
from simulations.runtimes.rehearsal import LOOPBACK, party_process, prepare_roles
from strategies.hosting.coordinator import Coordinator, coordinate


@contextmanager
def relayed(
    study_file: Path, methods: Sequence[str], engine: str
) -> Iterator[tuple[Coordinator, Relay]]:
    """Each role's folder is beside the study. The lead can score its own file."""
    study, root = Study.load(study_file), study_file.parent
    prepare_roles(study, root, methods, engine)
    for name in study.names:
        path = root / name / f"{name}.consent.toml"
        consent = read_toml(path, "consent file", "")
        consent["budget"] |= {"epsilon": 1e6, "delta": 0.5}
        path.write_text(tomli_w.dumps(consent))
    with (
        ExitStack() as children,
        coordinate(study, root / "coordinator", LOOPBACK) as coordinator,
        relaying(Relay(coordinator.address)) as relay,
    ):
        parties = [
            children.enter_context(
                party_process(
                    *(study_file, name, root / name, relay.address),
                    {"data": study.parties[name].data if name == study.lead else None},
                    timeout=DEFAULT_TIMEOUT,
                )
            )
            for name in study.names
        ]

        def check() -> None:
            for party in parties:
                party.raise_if_failed()

        coordinator.wait_for_parties(check=check)
        yield coordinator, relay
        coordinator.finish()
        for party in parties:
            party.process.wait()
        check()
