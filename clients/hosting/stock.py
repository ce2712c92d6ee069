"""A party as a ClientApp for a stock SuperNode, set up by that node's own config."""

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from clients.app import STEP, declining
from clients.hosting.node import open_worker
from clients.hosting.worker import note_failure
from fedvrl.errors import InputError
from fedvrl.study import Study

client_app = ClientApp()
"""Its node config has ``study`` and ``party``, and may have ``keys``, ``consent``, ``out``,
``data``, ``reasons`` and ``accept-changes``, as for ``fedvrl party``. The run config is never
read."""


@client_app.train(STEP)
def step(message: Message, context: Context) -> Message:
    """A SuperNode starts a process for each message, so the party is set up afresh for each."""
    config = {key: str(value) for key, value in context.node_config.items()}
    if "party" not in config:
        return Message(Error(0, "This node is no fedvrl party."), reply_to=message)
    try:
        if "study" not in config:
            raise InputError('The node config needs study="PATH", beside party.')
        given = {key: config[key] for key in ("keys", "consent", "out", "data") if key in config}
        study, reasons = Study.load(config["study"]), int(config.get("reasons", 0))
        accept = config.get("accept-changes", config.get("accept_changes", "")).lower() == "true"
        worker = open_worker(
            study,
            config["party"],
            **given,
            reasons=reasons,
            accept_changes=accept,
            serves=False,
            resident=False,
        )
    except Exception as error:  # Flower would send the text, which may quote a cell
        note_failure(error)
        return declining(message, config["party"], error)
    reply = worker.answer(message, context)
    if worker.housekeeper.unsaved:
        note_failure(worker.housekeeper.unsaved)
    return reply
