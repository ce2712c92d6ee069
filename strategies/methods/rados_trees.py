"""``rados-trees``: each party boosts its own trees, and bags of people say how to add them up.

The coordinator only passes sealed messages on, so the lead may be the coordinator.
"""

from fedvrl.errors import MalformedMessage
from fedvrl.messages.bags import CutBags, FitPart, KeepPart, MultiplyRados, OutlinePart, WeighParts
from fedvrl.methods import RADOS_TREES
from fedvrl.rados.stacking import multiplied_by
from strategies.protocols.models import Trained
from strategies.protocols.opening import share_secret
from strategies.rounds import Protocol, Run, ask, ask_one, together
from strategies.training import TrainingStrategy


class RadoTreeStrategy(TrainingStrategy):
    methods = (RADOS_TREES,)

    def train(self, run: Run) -> Protocol[Trained]:
        _, rados = yield from together(share_secret(run), _fit_parts(run))
        partners = run.names[1:]
        wanted = {name: multiplied_by(run.study, name) for name in partners}
        products = yield from ask(
            {name: MultiplyRados(rados={n: rados[n] for n in wanted[name]}) for name in partners}
        )
        if any(set(products[name]) != set(wanted[name]) for name in partners):
            raise MalformedMessage("A partner did not multiply each of the rados that it was sent.")
        theirs = {
            name: {other: own[name] for other, own in products.items() if name in own}
            for name in run.names
        }
        outlines = yield from ask({name: OutlinePart(products=theirs[name]) for name in partners})
        weighed = yield from ask_one(
            run.lead, WeighParts(products=theirs[run.lead], outlines=outlines)
        )
        yield from ask(
            {name: KeepPart(weight=weighed.weights.get(name, b"")) for name in run.names}
        )
        for name in partners:
            if name in weighed.unused:
                run.warn(f"{name}'s columns get no weight in {run.method.name}: {_why(run, name)}")
        return Trained.already_kept()


def _fit_parts(run: Run) -> Protocol[dict[str, bytes]]:
    cut = yield from ask_one(run.lead, CutBags())
    run.facts["blocks"] = cut.count
    fits = {
        name: FitPart(bags=cut.bags, proportions=cut.proportions.get(name, b""), bits=run.key_bits)
        for name in run.names
    }
    return (yield from ask(fits))


def _why(run: Run, partner: str) -> str:
    if run.study.parties[partner].labels:
        return "they seem to tell nothing that the other parties' columns do not."
    if not run.study.shared:
        return (
            "without labels it learns only through shared columns, and there are none. List "
            "columns that every party holds under shared; or give it labels."
        )
    return (
        "it has no labels, and the shared columns say too little about them. Check that it codes "
        f"those as {run.lead} does; `fedvrl check` says which further one would help."
    )
