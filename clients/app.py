"""The ClientApp: the same one in process, under Ray and on a real node."""

from collections.abc import Callable
from typing import Any

from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from clients.party import Party
from clients.registry import load_handlers, serve
from clients.session import Session
from fedvrl import progress
from fedvrl.errors import ChangedData, InputError, Refusal
from fedvrl.messages.models import Holdings, Housekeeping, RollCall
from fedvrl.messages.opening import MESSAGE_TYPE, OWN_REASON, Declined, Hello
from fedvrl.messages.payload import Payload, decode, encode
from fedvrl.messages.steps import Step

STEP = MESSAGE_TYPE.removeprefix("train.")

Housekeep = Callable[[Housekeeping], Holdings | None]


def party_app(
    party: Party | Callable[[Context], Party], housekeep: Housekeep | None = None
) -> ClientApp:
    """An app that answers for ``party``, or for the party that a node's context stands for.

    Without ``housekeep``, the party puts each model part straight into use, as in a simulation.
    """
    app = ClientApp()

    @app.train(STEP)
    def step(message: Message, context: Context) -> Message:
        load_handlers()
        memory = context.state.array_records.get("session", ArrayRecord())
        session = Session(party if isinstance(party, Party) else party(context), memory)
        requests = message.content.array_records.get("payloads", ArrayRecord())
        replies = ArrayRecord()
        with progress.step(f"{session.name} answers", len(requests)) as advance:
            for index in map(str, range(len(requests))):
                request = requests.pop(index, None)
                kind, data = _answer(session, request.data if request else b"", housekeep)
                replies[index] = Array("uint8", (len(data),), "fedvrl", data)
                if kind is Declined:
                    break
                advance(1)
        context.state["session"] = memory
        return Message(RecordDict({"payloads": replies}), reply_to=message)

    return app


def declining(message: Message, party: str, error: Exception) -> Message:
    """The reply of a party that could not even be set up."""
    data = encode(_declined(party, error))
    replies = ArrayRecord({"0": Array("uint8", (len(data),), "fedvrl", data)})
    return Message(RecordDict({"payloads": replies}), reply_to=message)


def _answer(
    session: Session, data: bytes, housekeep: Housekeep | None
) -> tuple[type[Payload], bytes]:
    """The encoded reply. Any failure ends the run, and only a ``Refusal``'s text is sent."""
    party = session.party
    run_id = session.hello.run_id if session.has(Hello) else ""

    def send(reply: Payload) -> tuple[type[Payload], bytes]:
        assert isinstance(reply, Payload)  # nothing leaves without a disclosure
        encoded = encode(reply)
        if party.on_reply:  # it may still refuse
            party.on_reply(run_id, reply.kind, len(encoded))
        return type(reply), encoded

    try:
        request = decode(data, Step)
        if isinstance(request, Housekeeping):
            session.end()
            run_id = ""
            answer: Any = housekeep(request) if housekeep else _without_a_store(party, request)
            return send(request.message_of(answer))
        run_id = request.run_id if isinstance(request, Hello) else run_id
        return send(serve(session, request))
    except Exception as error:
        session.end()
        party.on_failure(error)
        return send(_declined(party.name, error))


def _without_a_store(party: Party, request: Housekeeping) -> Holdings | None:
    return Holdings(party=party.name) if isinstance(request, RollCall) else None


def _declined(party: str, error: Exception) -> Declined:
    bad_input = isinstance(error, InputError)
    code = error.code if isinstance(error, Refusal) else OWN_REASON
    return Declined(party=party, reason=_public_reason(error), bad_input=bad_input, code=code)


def _public_reason(error: Exception) -> str:
    if isinstance(error, Refusal):
        return str(error)[:20_000]
    if isinstance(error, ChangedData):
        return (
            "Its export was refused, because it has clearly changed since training. Its own "
            "screen says how, and what to do."
        )
    if isinstance(error, InputError):
        return "Its own file or settings cannot be used. Its own screen says why."
    return "It failed while answering. Its own screen says how."
