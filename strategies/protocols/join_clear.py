"""The clear engine: the coordinator sees every row. For simulations; a real party refuses it."""

from collections.abc import Mapping

import numpy as np

from fedvrl.arrays import Int64s, Integers
from fedvrl.crypto.masks import Words
from fedvrl.join.clear import joined_gram
from fedvrl.join.shares import word_bytes
from fedvrl.messages.join_clear import ShowMarks, ShowRows
from strategies.protocols.join import CircuitJoin, expect_shape
from strategies.rounds import Protocol, ask, ask_all


class ClearJoin(CircuitJoin):
    def begin(self, guard: bool) -> Protocol[None]:
        yield from ()

    def count(self, checks: Mapping[str, int]) -> Protocol[dict[str, list[int]]]:
        shown = yield from ask(dict.fromkeys(checks, ShowMarks()))
        for name, reply in shown.items():
            expect_shape(name, reply.marks.shape, (self.shapes[name].rows, checks[name]))
        return {name: shown[name].marks[self.counted[name]].sum(axis=0).tolist() for name in checks}

    def moments(self) -> Protocol[Int64s]:
        return joined_gram((yield from self._matrices()), list(self.rows.values()))

    def part(self) -> Protocol[Words]:
        linked = zip((yield from self._matrices()), self.rows.values(), strict=True)
        joined = np.hstack([matrix[rows] for matrix, rows in linked])
        return joined.T.astype(f"<u{word_bytes(self.outlines)}", order="C")

    def _matrices(self) -> Protocol[list[Integers]]:
        shown = yield from ask_all(self.run, ShowRows())
        for name, shape in self.shapes.items():
            expect_shape(name, shown[name].matrix.shape, (shape.rows, len(shape.terms)))
        return [reply.matrix for reply in shown.values()]
