"""``fedvrl keygen``."""

from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli import console
from fedvrl.errors import InputError


def command(
    name: Annotated[str, typer.Argument(help="A party's name in the study, or `coordinator`.")],
    host: Annotated[
        list[str] | None,
        typer.Option(help="For the coordinator: a name or address that parties will connect to."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the files.")] = Path(),
) -> None:
    """Make one role's keys, on its own machine."""
    lines = _for_coordinator(out, host) if name == "coordinator" else _for_party(out, name, host)
    for line in lines:
        console.out.print(console.plain(line), soft_wrap=True)


def _for_coordinator(folder: Path, hosts: list[str] | None) -> list[str]:
    from fedvrl.deployment import keys

    if not hosts:
        raise InputError("Say what the parties will connect to: --host NAME_OR_ADDRESS.")
    certificate = keys.make_certificate(folder, hosts)
    return [
        f"Keep {folder / keys.COORDINATOR_SECRET} on this machine.",
        f"Give {folder / keys.CERTIFICATE} to each party. Its fingerprint is:",
        keys.certificate_fingerprint(certificate),
    ]


def _for_party(folder: Path, name: str, hosts: list[str] | None) -> list[str]:
    from clients.policy.consent_file import TEMPLATE
    from fedvrl.deployment.keys import PartyKeys
    from fedvrl.files import write_file
    from fedvrl.study.definition import check_party_name
    from fedvrl.study.toml import toml_key

    if hosts:
        raise InputError("Only the coordinator has a --host: nobody connects to a party.")
    check_party_name(name)
    keys = PartyKeys.generate(name)
    secret, public = keys.save(folder)
    consent = folder / f"{name}.consent.toml"
    if not consent.exists():
        write_file(consent, TEMPLATE)
    return [
        f"Keep {secret} on this machine.",
        f"Give {public} to the coordinator.",
        f"Say what {name} allows in {consent}.",
        "Give each other party this line for its [peers], directly and not via the coordinator:",
        f'{toml_key(name)} = "{keys.fingerprint}"',
    ]
