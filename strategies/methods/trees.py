"""``linked-trees``: link the rows, and boost on the hidden join from the lead's own trees."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.oblivious.machine import Schedule
from fedvrl.crypto.oblivious.stored_rows import DIMENSION, Choice, PublicKey, stored_bytes
from fedvrl.crypto.randomness import Words, fresh_key, permutation, seeded_key
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.crypto.sharing.program import Program
from fedvrl.errors import MalformedMessage
from fedvrl.join.small_groups import require_links
from fedvrl.join.stored_bits import coordinator_part, packed_bytes
from fedvrl.learning.trees.design import TreeDesign, TreeLayout, has_log_link
from fedvrl.learning.trees.programs import (
    GROWING_TREES,
    SCORING_TREES,
    require_room_to_grow,
    require_room_to_score,
    scoring_program,
    training_program,
)
from fedvrl.linkage.links import Links
from fedvrl.messages.circuit import KeepTrees, PadCuts, PlanTrees, PrepareCuts
from fedvrl.messages.join import JoinShape
from fedvrl.messages.oblivious import AgreeOnCuts, ChooseRows, OutlineCuts
from fedvrl.methods import DP_RADOS, LINKED_TREES, SHARES, BackEnd
from fedvrl.two_party.trees import scoring_schedule, training_schedule
from strategies.hidden_table import hidden_join
from strategies.index import Index, StoredBits
from strategies.methods.linked import link_and_prepare, note_links
from strategies.methods.two_party import AnonymousLinks
from strategies.protocols.circuit import run_circuit
from strategies.protocols.linkage import match_blindly
from strategies.protocols.models import Trained, calibrate_unlinked
from strategies.protocols.oblivious import agree_on_join, calibrate_between_two, paired
from strategies.protocols.opening import share_secret
from strategies.protocols.reasons import plan_reasons
from strategies.rounds import Protocol, Run, ask_all, ask_one, together
from strategies.training import TrainingStrategy

_SCORING = "Scoring with the trees"


class TreesStrategy(TrainingStrategy):
    """After a run, ``links`` holds the positions that matched in the parties' shuffled rows."""

    methods = (LINKED_TREES,)
    scoring_engine = SHARES
    links: Links | None = None

    def train(self, run: Run) -> Protocol[Trained]:
        """The helpers end with shares of the trees, and the coordinator with nothing."""
        between_two = run.plan.back_end is BackEnd.TWO_PARTIES
        links = yield from (self._between_two if between_two else self._with_a_third)(run)
        yield from ask_all(run, KeepTrees(linkage=links.settings))
        return Trained.already_kept()

    def _with_a_third(self, run: Run) -> Protocol[Links]:
        links, shapes = yield from link_and_prepare(run, ask_all(run, PrepareCuts()))
        self.links = links
        require_links(len(links), 0, run.study.privacy.min_group)
        most = _design(run, shapes, shapes[run.lead].rows).rows
        joining = hidden_join(run, shapes, _sampled(run, most, links), merge_small=False, most=most)
        table, _ = yield from together(joining, calibrate_unlinked(run, links))
        design = _design(run, shapes, table.join.links)
        require_room_to_grow(design, shapes[run.lead].rows, run.plan.back_end)
        run.facts["rows"] = {name: shape.rows for name, shape in shapes.items()}
        plan = PlanTrees(widths=design.widths, outputs=design.outputs)
        inputs = {TABLE: (yield from together(table.part(), ask_all(run, plan)))[0]}
        yield from _grow(run, design, training_program(design), inputs)
        return links

    def _between_two(self, run: Run) -> Protocol[Links]:
        _, matched, cuts = yield from together(
            share_secret(run), match_blindly(run), ask_all(run, OutlineCuts())
        )
        self.links = links = AnonymousLinks(**vars(matched.links))
        note_links(run, links, instead=DP_RADOS.name)
        counts = yield from agree_on_join(run, matched)
        lead, partner = run.names
        run.facts["rows"] = matched.rows
        yield from ask_all(run, agreed := AgreeOnCuts(lead=cuts[lead], partner=cuts[partner]))
        design = agreed.design(run.study, counts)
        _warn_if_sampled(run, design.rows, counts.padded)
        growing = _grow(run, design, training_schedule(design, counts, run.names), {})
        yield from together(growing, calibrate_between_two(run, counts))
        return links

    @staticmethod
    def require_room(run: Run, index: Index, rows: int) -> None:
        layout, two = _stored(index)[0], run.plan.back_end is BackEnd.TWO_PARTIES
        require_room_to_score(rows, layout.cuts * layout.word_bytes if two else layout.cuts // 2)

    @staticmethod
    def score(run: Run, index: Index, links: Links) -> Protocol[None]:
        """The lead ends with what the trees add to each linked row's score.

        The circuit has all its rows, even with no link, so that no partner can count the links.
        """
        if count := links.counts[run.lead]["rows"]:
            between_two = run.plan.back_end is BackEnd.TWO_PARTIES
            scoring = _score_between_two if between_two else _score_with_a_third
            yield from scoring(run, index, links, count)


def _grow(
    run: Run, design: TreeDesign, program: Program | Schedule, inputs: dict[str, Words]
) -> Protocol[object]:
    run.facts["trees"] = {"count": design.count, "depth": design.depth, "rows": design.rows}
    return run_circuit(run, GROWING_TREES, program, inputs, doing=f"Growing {design.count} trees")


def _score_with_a_third(run: Run, index: Index, links: Links, count: int) -> Protocol[None]:
    """The table is made in the round in which the helpers get their key."""
    (layout, stored), rows, linked = _stored(index), index.rows_of(links), links.rows[run.lead]
    reasons, inputs = yield from plan_reasons(run, layout.word_bytes)
    program = scoring_program(layout, count, run.lead, reasons)

    def table() -> Protocol[None]:
        places = {name: index.partners[name].positions(rows[name]) for name in stored}
        cuts, bits = {name: own.bits for name, own in stored.items()}, 1 + layout.cuts
        sent = yield from ask_one(run.lead, PadCuts(linked=linked, places=places, cuts=cuts))
        if sent.shape != (count, packed_bytes(bits)):
            raise MalformedMessage(f"{run.lead} did not send the cuts of each row of its batch.")
        theirs = [(stored[name].rows[rows[name]], cuts[name]) for name in run.names[1:]]
        inputs[TABLE] = coordinator_part(sent, linked, theirs, bits, program.dtype)

    yield from together(table(), run_circuit(run, SCORING_TREES, program, inputs, doing=_SCORING))


def _score_between_two(run: Run, index: Index, links: Links, count: int) -> Protocol[None]:
    layout, stored = _stored(index)
    own = stored[partner := run.names[1]]
    if own.samples is None or own.samples.shape != (DIMENSION, own.bits):
        raise MalformedMessage(f"{partner} did not send the public key of its stored cuts.")
    key, places = PublicKey(own.seed, own.samples), paired(run, links, count)
    choice = Choice.of(key, own.rows, places, fresh_key())  # type: ignore[arg-type]
    choosing = ask_one(run.lead, ChooseRows(linked=links.rows[run.lead], **vars(choice)))
    reasons, _ = yield from plan_reasons(run, layout.word_bytes)
    schedule = scoring_schedule(layout, own.bits, count, run.names, reasons)
    yield from together(choosing, run_circuit(run, SCORING_TREES, schedule, {}, doing=_SCORING))


def _stored(index: Index) -> tuple[TreeLayout, dict[str, StoredBits]]:
    """What is public of the trees, and each partner's stored cuts."""
    stored = {}
    for name, own in index.partners.items():
        width = packed_bytes if own.bits and own.bits.samples is None else stored_bytes
        if own.bits is None or own.bits.rows.shape != (len(own.parts), width(own.bits.bits)):
            raise MalformedMessage(f"{name} did not send the cuts of each of its rows.")
        stored[name], layout = own.bits, own.bits.layout
    return TreeLayout.model_validate_json(layout), stored


def _design(run: Run, shapes: Mapping[str, JoinShape], links: int) -> TreeDesign:
    widths = tuple(
        tuple(Counter(term.column for term in shapes[n].terms if term.kind == "indicator").values())
        for n in run.names
    )
    lead = shapes[run.lead]
    outputs = sum(term.kind == "label" for term in lead.terms)
    if not (outputs and all(widths)):
        raise MalformedMessage("A party's columns are not those that trees are grown on.")
    log_link = has_log_link([term.bound for term in lead.terms])
    return TreeDesign.of(run.study, links, widths, outputs, log_link)


def _sampled(run: Run, most: int, links: Links) -> dict[str, Int64s]:
    """Each party's rows in the links that the trees are grown on, which are ``most`` or fewer."""
    _warn_if_sampled(run, most, len(links))
    sample = np.sort(permutation(seeded_key(run.study.seed, "links"), len(links))[:most])
    return {name: rows[sample] for name, rows in links.rows.items()}


def _warn_if_sampled(run: Run, most: int, links: int) -> None:
    if most < links:
        capped = most == run.study.trees.max_rows
        remedy = "Raise max_rows under [trees]" if capped else "Ignore some columns"
        run.warn(
            f"The joint trees were grown on a random {most:,} of the linked rows, to bound memory "
            f"and traffic. {remedy} to use more."
        )
