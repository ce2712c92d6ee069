"""Between runs: finding the parties, and seeing that they all use parts of the same models.

A party stores its new part beside the one in use before it says that it has it, and changes over
only when told that every party has done so: a two-phase commit. Whoever dies in the middle, a
part that any party has changed over to is still at all the others, for ``settling``.
"""

import time
from collections.abc import Mapping

from flwr.app import Array, ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedvrl.errors import MalformedMessage, PublicInputError, Refusal, RunError
from fedvrl.messages.models import Holdings, KeepModels, RollCall
from fedvrl.messages.opening import MESSAGE_TYPE, OTHER_STUDY, Declined
from fedvrl.messages.payload import Payload, decode, encode
from fedvrl.messages.steps import R, Step
from fedvrl.study import Study

_POLL_SECONDS = 0.5


def find_parties(
    grid: Grid, study: Study, seconds: float, call: RollCall | None = None
) -> tuple[dict[str, int], dict[str, Holdings]]:
    """Ask each node who it is as it connects, until every party has answered.

    Nodes that serve no party of the study are left alone.
    """
    deadline, call = time.monotonic() + seconds, call or RollCall.of(study)
    to_anybody = call.model_copy(update={"settings": ()})
    asked, due = set[int](), set[str]()
    nodes: dict[str, int] = {}
    holdings: dict[str, Holdings] = {}
    while True:
        if new := set(grid.get_node_ids()) - asked:
            asked |= new
            due.update(grid.push_messages([_message(node, to_anybody) for node in new]))
        for reply in grid.pull_messages(list(due)) if due else ():
            due.discard(reply.metadata.reply_to_message_id)
            said, node = _payload(reply), reply.metadata.src_node_id
            if isinstance(said, Holdings | Declined) and said.party in study.names:
                if isinstance(said, Declined) and said.code == OTHER_STUDY:
                    ask_nodes(grid, {said.party: node}, {said.party: call}, seconds)
                holdings[said.party] = checked_reply(said.party, RollCall, said)
                if nodes.setdefault(said.party, node) != node:
                    raise RunError(f'More than one node says that it is "{said.party}".')
        if not (absent := [name for name in study.names if name not in nodes]):
            return {name: nodes[name] for name in study.names}, holdings
        if time.monotonic() > deadline:
            raise RunError(
                f"No node answered for {', '.join(absent)} within {seconds:g} seconds. Start a "
                "SuperNode for each party, with its study and party in the node config."
            )
        time.sleep(_POLL_SECONDS)


def ask_nodes(
    grid: Grid,
    nodes: Mapping[str, int],
    requests: Mapping[str, Step[R]],
    timeout: float | None,
) -> dict[str, R]:
    """One round, with one request for each party named."""
    messages = [_message(nodes[name], request) for name, request in requests.items()]
    replies = {
        reply.metadata.src_node_id: _payload(reply)
        for reply in grid.send_and_receive(messages, timeout=timeout)
    }
    return {
        name: checked_reply(name, type(sent), replies.get(nodes[name]))
        for name, sent in requests.items()
    }


def settling(study: Study, holdings: Mapping[str, Holdings]) -> KeepModels | None:
    """What ends an interrupted change, if there is one.

    A part that some parties use while it still waits at the others goes into use. One that all have
    and none uses is kept as a version.
    """
    waiting = {pair for party in holdings.values() for pair in party.pending.items()}
    runs, aside = dict[str, str](), dict[str, str]()
    for method, run in sorted(waiting):
        states = [(p.kept.get(method), p.pending.get(method)) for p in holdings.values()]
        if all(run in state for state in states) and any(run == used for used, _ in states):
            runs[method] = run
        elif held_by_all(holdings, method, run):
            aside[method] = run
    return KeepModels(study=study.digest(), runs=runs, aside=aside) if waiting else None


def champions(study: Study, holdings: Mapping[str, Holdings]) -> dict[str, bool]:
    """The methods that have a model in use, and whether that can be measured beside a new one.

    One that fits the study at the lead, but of which a partner has lost its part, is no model.
    """
    lead, found = holdings[study.lead], {}
    for method, fits in lead.measurable.items():
        run, parties = lead.kept[method], holdings.values()
        whole = all(p.kept.get(method) == run and method in p.measurable for p in parties)
        if whole or not fits:
            found[method] = whole and all(p.measurable[method] for p in parties)
    return found


def keeping(study: Study, method: str, run: str, *, use: bool) -> KeepModels:
    """The second phase of a training: its model becomes a version, and with ``use`` is used."""
    new = {method: run}
    return KeepModels(study=study.digest(), runs=new if use else {}, aside={} if use else new)


def held_by_all(holdings: Mapping[str, Holdings], method: str, run: str) -> bool:
    return all(run in p.versions or run == p.pending.get(method) for p in holdings.values())


def _message(node: int, request: Step[R]) -> Message:
    data = encode(request)
    payloads = ArrayRecord({"0": Array("uint8", (len(data),), "fedvrl", data)})
    return Message(RecordDict({"payloads": payloads}), node, MESSAGE_TYPE)


def _payload(reply: Message) -> Payload | None:
    if reply.has_error():
        return None
    array = reply.content.array_records.get("payloads", ArrayRecord()).get("0")
    return decode(array.data if array else b"", Payload)


def checked_reply(party: str, request: type[Step[R]], reply: Payload | None) -> R:
    """Raise for a missing reply, a refusal, or one of another kind than was due."""
    if reply is None:
        raise RunError(
            f'No answer from {party} to "{request.kind}". Check that every party is running and '
            "connected, then run again."
        )
    if isinstance(reply, Declined):
        kind = PublicInputError if reply.bad_input else Refusal
        refusal = kind(f"{party} declined: {reply.reason}", reply.code)
        refusal.party = party
        raise refusal
    if not isinstance(reply, request.Reply):
        raise MalformedMessage(
            f'{party} answered "{request.kind}" with the wrong kind of message. Every role must '
            "run the same version of fedvrl."
        )
    return request.value_of(reply)
