"""What each partner, and each of its columns, is worth to a model in a simulation."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from fedvrl.arrays import Floats
from fedvrl.evaluation.columns import ColumnSet, column_sets, redrawn, with_columns
from fedvrl.evaluation.quality import Gain, Values
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.evaluation.value import values_of
from fedvrl.learning.metrics import Estimate
from fedvrl.learning.model import Frames, Model, Present
from fedvrl.tables.party import PartyTable
from fedvrl.tables.party_file import load_evaluation
from simulations.evaluation.holdout import HoldoutSplit, JoinedRows


class Valuer:
    """What a model loses without each partner and column. The real linkage joins ``served``."""

    def __init__(self, split: HoldoutSplit, served: JoinedRows, *, columns: bool) -> None:
        self.split, self.study, self.served, self.columns = split, split.study, served, columns
        self.sample = LabelledRows.of(split.task, split.held_out)

    def values(self, model: Model, deployed: Floats, unlinked: Floats) -> Values:
        """``deployed`` are its scores of the held-out rows, and ``unlinked`` those with no link."""
        sample, served, partners = self.sample, self.served, self.study.names[1:]
        whole, influences = sample.influences(deployed)

        def lost(frames: Frames | None, present: Present = served.present) -> Gain:
            scores = np.array(unlinked)
            if frames and served.found.any():
                scores[served.found] = model.joint_scores(frames, present)
            rest, others = sample.influences(scores)
            loss = Estimate.of(whole - rest, influences - others, sample.people)
            return Gain.of(loss, sample.task)

        def without(partner: str) -> Gain:
            if len(partners) == 1:
                return lost(None)
            if model.parts[partner].any_partner:
                nobody = np.zeros_like(served.present[partner])
                return lost(served.frames, served.present | {partner: nobody})
            return lost(self._redrawn(partner, tuple(self._tables[partner].features.columns)))

        weights = sample.weights[served.found] / sample.weights.sum()
        return values_of(
            {name: without(name) for name in partners},
            {name: min(float(weights @ served.present[name]), 1.0) for name in partners},
            {each: lost(self._redrawn(*each)) for each in self._sets},
        )

    def _redrawn(self, partner: str, columns: ColumnSet) -> dict[str, pd.DataFrame]:
        frame = self.served.frames[partner]
        drawn = redrawn(self._tables[partner], columns, self.study.seed).loc[frame.index]
        return self.served.frames | {partner: with_columns(frame, drawn)}

    @cached_property
    def _sets(self) -> list[tuple[str, ColumnSet]]:
        partners = self.study.names[1:] if self.columns else ()
        return [(n, each) for n in partners for each in column_sets(self._tables[n].features)]

    @cached_property
    def _tables(self) -> Mapping[str, PartyTable]:
        """Those that the joined rows were taken from."""
        tables = self.split.tables
        return tables if self.study.evaluation is None else load_evaluation(self.study, tables)
