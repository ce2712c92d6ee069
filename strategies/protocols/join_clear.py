"""The clear engine: the coordinator sees every row. For simulations; a real party refuses it."""

from collections.abc import Mapping

from fedvrl.arrays import Int64s
from fedvrl.join.clear import joined_gram
from fedvrl.messages.join_clear import ShowMarks, ShowRows
from strategies.protocols.join import Join, expect_shape
from strategies.rounds import Protocol, ask, ask_all


class ClearJoin(Join):
    def begin(self, guard: bool) -> Protocol[None]:
        yield from ()

    def count(self, checks: Mapping[str, int]) -> Protocol[dict[str, list[int]]]:
        shown = yield from ask(dict.fromkeys(checks, ShowMarks()))
        for name, reply in shown.items():
            expect_shape(name, reply.marks.shape, (self.shapes[name].rows, checks[name]))
        return {name: shown[name].marks[self.rows[name]].sum(axis=0).tolist() for name in checks}

    def moments(self) -> Protocol[Int64s]:
        shown = yield from ask_all(self.run, ShowRows())
        for name, shape in self.shapes.items():
            expect_shape(name, shown[name].matrix.shape, (shape.rows, len(shape.terms)))
        return joined_gram([reply.matrix for reply in shown.values()], list(self.rows.values()))
