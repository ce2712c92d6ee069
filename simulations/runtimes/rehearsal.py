"""A whole deployment on one machine: this process coordinates, and each party is a child."""

import logging
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import tomli_w

from clients.hosting.front import TOKEN, api_token
from fedvrl.deployment.credentials import CERTIFICATE, PartyKeys, make_certificate
from fedvrl.deployment.network import Address
from fedvrl.deployment.processes import child, in_background
from fedvrl.errors import InputError, Refusal, RunError
from fedvrl.files import copy_file, make_folder, saving, write_file
from fedvrl.linkage.linker import can_link
from fedvrl.machine import Means, means, share_of_each, using
from fedvrl.messages.opening import OWN_REASON
from fedvrl.methods import SHARES, choose_engine, method_named
from fedvrl.plan import Plan
from fedvrl.privacy.disclosure import COORDINATOR
from fedvrl.results import Results
from fedvrl.study import Study
from fedvrl.versions import VERSIONS, Versions, champion
from strategies.hosting.coordinator import Coordinator
from strategies.hosting.reporting import share_results
from strategies.hosting.run_plan import RunPlan
from strategies.hosting.service import run_coordinator

log = logging.getLogger("fedvrl.rehearsal")

LOOPBACK = Address("127.0.0.1", 0)

_TIMEOUT = 300.0  # the roles compete for one machine, and a party that dies is seen to leave
_ALL_ROWS = 10**12


@dataclass(frozen=True)
class Service:
    """The ``method`` that a rehearsal serves at ``api``, once ``on_results`` has had those."""

    method: str
    api: str
    on_results: Callable[[Results], None]

    @classmethod
    def asked(
        cls,
        method: str | None,
        api: str | None,
        out: Path | None,
        on_results: Callable[[Results], None],
    ) -> Self | None:
        if not (method or api):
            return None
        if not (method and api and out):
            raise InputError(
                "To rehearse a service, give --serve METHOD, --api 127.0.0.1:PORT, and --out DIR "
                "for its token."
            )
        if not Address.parse(api).is_loopback:
            raise InputError("A rehearsal answers only on this machine. Give --api 127.0.0.1:PORT.")
        return cls(method, api, on_results)


def rehearse(
    study_file: Path,
    methods: str | Iterable[str],
    engine: str,
    out: Path | None = None,
    score: str | None = None,
    data: Mapping[str, Path] | None = None,
    value: str = "parties",
    accept_changes: bool = False,
    service: Service | None = None,
) -> Results:
    """Run the real commands over TLS, with throw-away keys, consents and ledgers.

    ``out`` gets the results, each party's log and privacy sheet, and all the model parts in a
    folder a method. With ``score``, that method's model then scores the lead's file, or its entry
    in ``data``. The models already in ``out`` are kept, and replaced by the rule of a simulation.
    With a ``service``, this lasts until it is interrupted.
    """
    serve = service.method if service else None
    plan = RunPlan.of(Study.load(study_file), methods, engine, score, value, serve)
    study, new_rows = plan.study, _new_rows(plan, data or {})
    share = Means(share_of_each(len(study.names) + 1), chosen=means().chosen)
    unlimited = () if means().chosen else study.names[:2]  # a helper may need more than a share
    parties, found = list[PartyProcess](), list[Results]()
    if out is not None:
        make_folder(out)

    def check() -> None:
        for party in parties:
            party.raise_if_failed()

    def collect() -> None:
        if out is not None:
            with saving(found[0]):
                _collect((root / name / "out" for name in study.names), out)
                found[0].save(out)

    def begin(coordinator: Coordinator) -> None:
        for name in study.names:
            api = service.api if service and name == study.lead else None
            options = {"data": new_rows.get(name), "api": api, "accept-changes": accept_changes}
            options |= {"memory": None} if name in unlimited else {}
            process = party_process(study_file, name, root / name, coordinator.address, options)
            parties.append(children.enter_context(process))
        coordinator.wait_for_parties(check=check)
        results = plan.follow(coordinator)
        share_results(coordinator, study, results)
        notes = [*results.notes, "This was a rehearsal: its keys and ledgers were thrown away."]
        found.append(results.model_copy(update={"notes": tuple(notes)}))
        if service and out:
            collect()
            service.on_results(found[0])
            log.info("The API is at http://%s, and its token in %s.", service.api, out / TOKEN)

    with using(share), ExitStack() as stack:
        root = Path(stack.enter_context(TemporaryDirectory(prefix="fedvrl-rehearsal-")))
        joint = [method for method in map(method_named, plan.methods) if method.federated]
        private = bool(joint) and all(m.private for m in joint) and not (plan.score or serve)
        prepare_roles(study, root, plan.methods, engine, scoring=not private)
        if out is not None:
            plan = _over_earlier_models(plan, out, root, measured=not private)
        if service and out:
            write_file(root / study.lead / "out" / TOKEN, api_token(out), private=True)
            stack.callback(lambda: collect() if found else None)  # the watch, once they have ended
        children = stack.enter_context(ExitStack())
        try:
            run_coordinator(plan, root / COORDINATOR, LOOPBACK, _TIMEOUT, begin, check=check)
        except Refusal as refusal:  # nobody sees a party's own screen, so its reason is given here
            for party in parties:
                if refusal.code == OWN_REASON and refusal.party == party.name:
                    party.process.wait(_TIMEOUT)
                    party.raise_if_failed()
            raise
        for party in parties:
            party.process.wait()
        check()
        collect()
    return found[0]


def prepare_roles(
    study: Study, root: Path, methods: Iterable[str], engine: str, *, scoring: bool = True
) -> None:
    """Give each role a folder of keys under ``root``, and each party a consent to this plan.

    With private methods and no ``scoring``, the parties are private ones.
    """
    make_certificate(root / COORDINATOR, [LOOPBACK.host])
    keys = {name: PartyKeys.generate(name) for name in study.names}
    records, asked = [method_named(method) for method in methods], choose_engine(engine)
    plans = [Plan.unchecked(study, method, asked) for method in records]
    engines = {engine, SHARES.name, *(each.engine.name for each in plans)}  # shares evaluate
    noisy = sum(bool(each.noise or each.label_noise) for each in plans)
    spending = 1 << max(noisy - 1, 0).bit_length()  # a power of two, which no rounding shortens
    for name, own in keys.items():
        _, public = own.save(root / name)
        shutil.copy(public, root / COORDINATOR)
        shutil.copy(root / COORDINATOR / CERTIFICATE, root / name)
        consent: Mapping[str, object] = {
            "methods": [method.name for method in records if method.federated],
            "engines": sorted(engines),
            "linkers": [study.linkage.method],
            "min_links": 0,
            "reveal_proportions": True,
            "reveal_share": True,
            "reveal_value": True,
            "reveal_moments": any(each.reveals_moments for each in plans),
            "score_classes": True,
            "evaluation": True,
            "two_party": study.coordinator is not None,
            "budget": {
                "epsilon": study.privacy.epsilon * spending,
                "delta": study.privacy.delta * spending,
                "scored_rows": _ALL_ROWS * scoring,
            },
            "peers": {peer: theirs.fingerprint for peer, theirs in keys.items() if peer != name},
        }
        write_file(root / name / f"{name}.consent.toml", tomli_w.dumps(consent))


@dataclass(frozen=True)
class PartyProcess:
    """``said`` gives all that the party printed, once it has ended."""

    name: str
    process: "subprocess.Popen[str]"
    said: Future[list[str]]

    def raise_if_failed(self) -> None:
        if status := self.process.poll():
            _, found, reason = "\n".join(self.said.result()).rpartition("Error: ")
            failure = InputError if status == InputError.exit_status else RunError
            raise failure(
                f"{self.name}: {reason}" if found else f"{self.name} is missing: it died."
            )


@contextmanager
def party_process(
    study_file: Path,
    name: str,
    folder: Path,
    address: Address,
    more: Mapping[str, object] = {},
    *,
    timeout: float = _TIMEOUT,
) -> Iterator[PartyProcess]:
    """``fedvrl party`` with ``more`` options. Its keys and its output are in ``folder``.

    It may use as much memory as this process.
    """
    own = {"name": name, "connect": address, "keys": folder, "out": folder / "out"}
    options = {**own, "timeout": timeout, "memory": share_of_each(1), **more}
    arguments = [f"--{key}" + f"={v}" * (v is not True) for key, v in options.items() if v]
    with child("fedvrl", ["party", *arguments, str(study_file.absolute())]) as (process, lines):
        yield PartyProcess(name, process, in_background(lambda: _relay(name, lines)))


def _new_rows(plan: RunPlan, data: Mapping[str, Path]) -> dict[str, Path]:
    study = plan.study
    if (method := plan.score or plan.serve) is None:
        if data:
            raise InputError("--data names rows to score, so it needs --score METHOD.")
        return {}
    if method not in plan.methods:
        raise InputError(
            f"A rehearsal scores with a model that it trains. Add {method} to --methods."
        )
    for name in data:
        study.party(name)
    own = study.parties[study.lead].data
    assert isinstance(own, Path)
    return {study.lead: own, **data} if plan.score else dict(data)


def _over_earlier_models(plan: RunPlan, out: Path, root: Path, *, measured: bool) -> RunPlan:
    """Hand each party its models in use. Only a retraining that can be measured must beat one."""
    study, outright = plan.study, []
    measured = measured and can_link(study) and study.holds_out
    for method in plan.methods:
        for own in Versions.of_all(out):
            own.add(out / method)
        if not (measured and (version := champion(out, out / method, study, method))):
            outright.append(method)
            continue
        for name, folder in product(study.names, (Path(method), Path(VERSIONS, version.id))):
            for file in (out / folder).glob(f"{name}.*"):
                copy_file(file, root / name / "out" / folder / file.name)
    return replace(plan, outright=tuple(outright), promoted_by=f"models --out {out}")


def _relay(name: str, lines: Iterable[str]) -> list[str]:
    said = []
    for line in lines:
        said.append(line)
        if line.startswith("Warning: "):
            log.warning("%s: %s", name, line.removeprefix("Warning: "))
        else:
            log.debug("%s: %s", name, line)
    return said


def _collect(folders: Iterable[Path], out: Path) -> None:
    for folder in folders:
        for file in folder.rglob("*"):
            if file.is_file() and not file.relative_to(folder).parts[0].startswith("."):
                copy_file(file, out / file.relative_to(folder))
