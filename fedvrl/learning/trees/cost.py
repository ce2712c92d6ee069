"""What a training of ``linked-trees`` would cost, worked out without running it."""

from collections.abc import Mapping
from typing import NamedTuple

from fedvrl.learning.trees.boosting import training_program
from fedvrl.learning.trees.cuts import coarse_features, cut_widths
from fedvrl.learning.trees.design import TreeDesign
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

_SECONDS_A_BYTE, _SECONDS_A_STEP, _SECONDS_A_CELL = 8e-9, 4e-4, 1.5e-5
_SECONDS_AT_LEAST = 2  # of the lead's own trees


class TreesCost(NamedTuple):
    """Of all roles together, after linkage. The CPU time is right within a factor of two or so."""

    seconds: float
    bytes: int
    rounds: int


def trees_cost(study: Study, training: Mapping[str, PartyTable], links: int) -> TreesCost:
    tables, lead = [training[name] for name in study.names], training[study.lead]
    widths = tuple(cut_widths(coarse_features(table, study)) for table in tables)
    classes = len(lead.classes or ())
    design = TreeDesign.of(study, max(1, links), len(lead), widths, classes if classes > 2 else 1)
    program = training_program(design, study.lead)
    dealt = sum(len(table) * sum(own) for table, own in zip(tables, widths, strict=True))
    traffic = program.traffic + (dealt + design.rows * design.cuts) * design.word_bytes
    own_trees = (_SECONDS_AT_LEAST + _SECONDS_A_CELL * lead.features.size) * design.outputs
    seconds = own_trees + _SECONDS_A_BYTE * traffic + _SECONDS_A_STEP * len(program.steps)
    return TreesCost(seconds, traffic, len(program.rounds))
