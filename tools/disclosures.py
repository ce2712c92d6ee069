"""Write the threat model's table of messages from their declarations.

python -m tools.disclosures
"""

import re
from pathlib import Path

from fedvrl.lazy import load_all
from fedvrl.messages.knowledge import describe
from fedvrl.messages.payload import Payload
from fedvrl.messages.steps import Step
from fedvrl.methods import LINKED, RADOS
from fedvrl.privacy.disclosure import Protection

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "messages.md"

_HEADING = """\
# Every message, and who learns what from it

This page is made from the messages' own declarations, as a report's privacy sheet is. Every
message goes to or from the coordinator. Plain requests and acknowledgements are left out. Where a
linkage-free method joins, "rows" are the sums of its groups. The
[threat model](../how-it-works/threat-model.md) says what all this adds up to.

| Protection | Meaning |
|---|---|
"""


def page() -> str:
    load_all("fedvrl.messages")
    protocols: dict[str, list[type[Payload]]] = {}
    for sent in Payload.kinds.values():
        home = re.fullmatch(r"fedvrl\.messages\.(\w+)", sent.__module__)
        if home:
            protocols.setdefault(home[1], []).append(sent)
    known = [kind for kind in Protection if kind is not Protection.UNKNOWN]
    text = _HEADING + "".join(f"| {kind.title} | {kind.meaning} |\n" for kind in known)
    for name, messages in sorted(protocols.items()):
        if rows := "".join(_row(sent, name) for sent in messages):
            text += f"\n## `{name}`\n\n| Message | To | It holds | Protection | Learned |\n"
            text += "|---|---|---|---|---|\n" + rows
    return text


def _row(sent: type[Payload], protocol: str) -> str:
    method = RADOS if protocol in ("rados",) else LINKED
    said = describe(sent.kind, method.name)
    if said.protection is Protection.UNKNOWN or (
        said.protection is Protection.NO_DATA and not (said.coordinator or said.receiver)
    ):
        return ""
    learners = {"Coordinator": said.coordinator, "Party": said.receiver}
    learned = " ".join(
        f"**{who}:** {' '.join(what.split())}" for who, what in learners.items() if what
    )
    to = "a party" if issubclass(sent, Step) else "coordinator"
    return f"| `{sent.kind}` | {to} | {said.content} | {said.protection.title} | {learned} |\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
