"""The opening of every linkage-free run: rules, label proportions where needed, then blocks."""

from fedvrl.errors import InputError
from fedvrl.messages.blocks import ChooseRules, FormBlocks, FormedBlocks
from fedvrl.rados.setting import Setting
from strategies.protocols.opening import share_secret
from strategies.protocols.proportions import share_proportions
from strategies.rounds import Protocol, Run, ask_all, ask_one, together


def form_blocks(run: Run) -> Protocol[dict[str, FormedBlocks]]:
    """Two rounds, and up to six more if a party labels its rows from proportions.

    Afterwards each party keeps its block rows, ready for a hidden join.
    """
    setting = Setting.of(run.study, run.method)
    if setting.estimator == "alternating" and run.engine.protects:
        raise InputError(
            'proportions = "alternating" shows a partner the lead\'s label proportions, so it '
            'runs only on the clear engine. Choose "auto", or add --engine clear in a simulation.'
        )
    _, formed = yield from together(share_secret(run), _form(run, setting))
    run.facts["rows"] = {name: blocks.rows for name, blocks in formed.items()}
    if setting.unlabelled:
        run.facts["proportions"] = setting.estimator
    return formed


def _form(run: Run, setting: Setting) -> Protocol[dict[str, FormedBlocks]]:
    rules = (yield from ask_one(run.lead, ChooseRules())).sealed
    if setting.labels_rows:
        yield from share_proportions(run, setting, rules)
    return (yield from ask_all(run, FormBlocks(rules=rules)))
