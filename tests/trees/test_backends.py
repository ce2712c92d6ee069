"""The tree learner is written once: it knows neither a back end's protocols nor its roles."""

import ast
import inspect
import re

import numpy as np
import pytest

from fedvrl.crypto.sharing.backend import (
    Backend,
    Bits,
    Frontier,
    Histogram,
    IndicatorBackend,
    Partition,
)
from fedvrl.crypto.sharing.circuit import TABLE, concatenate, stack
from fedvrl.crypto.sharing.functions import is_negative, where
from fedvrl.crypto.sharing.program import Program
from fedvrl.crypto.sharing.twin import run_in_clear
from fedvrl.learning.trees import boosting, leaves
from fedvrl.learning.trees.design import SCORE_UNIT, START_UNIT, TreeDesign
from fedvrl.learning.trees.model import tree_sums
from fedvrl.learning.trees.programs import training_program
from tests.sharing.three_roles import run_on_shares

ROLES = re.compile(r"\b(coordinator|helper|lead)s?(\b|_)", re.IGNORECASE)
INTEGER_LEVEL = re.compile(r"shift|bits|bit_length|BITS|lookup|read_as|refreshed|IndicatorBackend")


def faults(source):
    """Its shifts, its names for integers' insides, and its words for roles."""
    found = [match[0] for match in ROLES.finditer(source)]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.LShift | ast.RShift):
            found.append(type(node).__name__)
        if isinstance(node, ast.BinOp) and re.match(r"2(\.0)? \*\*", ast.unparse(node)):
            found.append("a power of 2")
        names = (getattr(node, field, None) for field in ("id", "attr", "arg", "name"))
        found += [name for name in names if name and INTEGER_LEVEL.search(name)]
    return found


@pytest.mark.parametrize("module", [boosting, leaves])
def test_the_learner_has_no_shifts_or_bit_counts_and_names_no_role(module):
    assert faults(inspect.getsource(module)) == []


@pytest.mark.parametrize(
    "line",
    [
        "x << 3",
        "x >>= 1",
        "x / 2**k",
        "_GAIN_BITS = 9",
        "x.lookup(t)",
        "# the helpers",
        "lead_rows",
    ],
)
def test_each_such_fault_would_be_found(line):
    assert faults(line)


class Routes(Partition):
    """One secret bit a row and level, in place of a vector for each node."""

    def __init__(self, ones, routes=()):
        self.ones, self.routes = ones, routes

    def divide(self, choices, cuts):
        return Routes(self.ones, (*self.routes, self.spread((choices.values @ cuts.values)[None])))

    def by_node(self, values):
        values = values[:, None]
        for route in self.routes:
            values = values.split(values * route, axis=1)
        return values

    def sums(self, values):
        return self.by_node(values).sum(axis=2)

    def spread(self, values):
        values = values if len(values.shape) == 3 else values[:, :, None] * self.ones
        for route in reversed(self.routes):
            half = values.shape[1] // 2
            values = where(route, values[:, :half], values[:, half:])
        return values[:, 0]


class RouteFrontier(Frontier):
    def __init__(self, root, values):
        self.trees, self.values = [root] * len(values), values

    def histogram(self, cuts):
        self.cuts, passing, nodes = cuts, [], []
        for tree, values, own in zip(self.trees, self.values, cuts, strict=True):
            rows = tree.by_node(stack([values.integers, tree.ones]))
            passing.append(stack([rows[0] @ own.values.T, rows[1] @ own.values.T]))
            nodes.append(rows.sum(axis=2))
        return Histogram(concatenate(passing, 1), concatenate(nodes, 1), self.values[0])

    def divide(self, choices):
        each = choices.values.reshape(len(self.trees), -1, choices.values.shape[1])
        self.trees = [tree.divide(Bits(each[k]), self.cuts[k]) for k, tree in enumerate(self.trees)]

    def partitions(self):
        return self.trees


class RouteBackend(Backend):
    """Other partitions, and another argmax: a running maximum."""

    def frontier(self, values):
        return RouteFrontier(Routes(self.constant(np.ones(self.rows, int))), values)

    def argmax(self, scores):
        log2, one_hot = scores.log2, np.eye(scores.log2.shape[1], dtype=int)
        best, chosen = log2[:, :1], self.constant(one_hot[0])
        for place in range(1, len(one_hot)):
            rival = log2[:, place : place + 1]
            wins = is_negative((best - rival).within(scores.octaves))
            best, chosen = (
                where(wins, rival, best),
                where(wins, self.constant(one_hot[place]), chosen),
            )
        return Bits(chosen)


@pytest.mark.parametrize("kind", [IndicatorBackend, RouteBackend])
def test_the_same_learner_trains_and_scores_on_either_back_end(kind):
    rows = 800
    cuts = np.random.default_rng(0).integers(0, 2, (6, rows))
    label = cuts[0] & (cuts[3] | cuts[5])
    design = TreeDesign(rows, ((3,), (3,)), 1, True, False, count=9, depth=3, seed=0)
    table = np.vstack([np.zeros(rows, int), label, np.zeros(rows, int), np.ones(rows, int), cuts])

    training = kind(4, *table.shape)
    forest = boosting.boost(training, design)
    training.keep("splits", forest.splits)
    training.keep("leaves", forest.leaves)
    kept = run_in_clear(Program(training), {TABLE: table})

    scoring = kind(4, *cuts.shape)
    splits, values = (scoring.stored(name, each.shape) for name, each in kept.items())
    stored = boosting.SecretForest(splits, values / SCORE_UNIT)
    scoring.keep(
        "scores", boosting.predict(scoring, stored, design.candidates, Bits(scoring.table))
    )
    scores = run_in_clear(Program(scoring), {TABLE: cuts} | kept)["scores"]

    np.testing.assert_array_equal(scores.T, tree_sums(design.candidates, *kept.values(), cuts.T))
    assert (scores[0] / SCORE_UNIT * (2 * label - 1)).min() > 2


@pytest.mark.parametrize("kind", [IndicatorBackend, RouteBackend])
def test_a_grown_partition_sums_and_spreads_by_node(kind):
    cuts = np.random.default_rng(0).integers(0, 2, (3, 50))
    backend = kind(4, *cuts.shape)
    bits, nodes = Bits(backend.table), backend.frontier([backend.table[2]])
    nodes.histogram([bits[np.array([0])]])
    nodes.divide(Bits(backend.constant([[1]])))
    nodes.histogram([bits[np.array([1, 2])]])
    nodes.divide(Bits(backend.constant([[1, 0], [0, 1]])))
    [rows] = nodes.partitions()
    backend.keep("sums", rows.sums(backend.constant([np.arange(50)])))
    backend.keep("spread", rows.spread(backend.constant([[0, 1, 2, 3]])))
    found = run_in_clear(Program(backend), {TABLE: cuts})
    node = 1 - cuts[0] + 2 * (1 - np.where(cuts[0], cuts[1], cuts[2]))
    assert found["spread"][0].tolist() == node.tolist()
    assert found["sums"][0].tolist() == np.bincount(node, np.arange(50)).tolist()


@pytest.mark.parametrize(("word_bytes", "columns"), [(4, 1), (8, 3)])
def test_histograms_sums_and_spreads_on_shares_are_the_plain_ones(word_bytes, columns):
    rows, rng = 2500, np.random.default_rng(0)
    table = np.vstack([rng.integers(0, 2, (6, rows)), rng.integers(-99, 99, (columns, rows))])
    backend, due = IndicatorBackend(word_bytes, *table.shape), {}
    for turn in range(2):
        nodes, node = backend.frontier([backend.table[6]]), np.zeros(rows, int)
        for level in range(3):
            drawn, choices = rng.permutation(6)[:4], rng.integers(0, 4, 2**level)
            histogram = nodes.histogram([Bits(backend.table)[drawn]])
            backend.keep(f"passing {turn} {level}", histogram.passing)
            members = np.eye(2**level, dtype=int)[node].T
            both = np.array([members * table[6], members])
            due[f"passing {turn} {level}"] = both @ table[drawn].T
            nodes.divide(Bits(backend.constant(np.eye(4, dtype=int)[choices])))
            node += (1 - table[drawn[choices[node]], np.arange(rows)]) << level
        [partition], values = nodes.partitions(), rng.integers(-99, 99, (columns, 8))
        backend.keep(f"sums {turn}", partition.sums(backend.table[6:]))
        leaves = backend.constant([24 * values, -16 * values])  # in eights, so none is rounded
        backend.keep(f"spread {turn}", backend.spread([partition] * 2, leaves))
        due[f"sums {turn}"], due[f"spread {turn}"] = (
            table[6:] @ np.eye(8)[node],
            8 * values[:, node],
        )
    program, inputs = Program(backend), {TABLE: table}
    np.testing.assert_equal(run_in_clear(program, inputs), due)
    np.testing.assert_equal(run_on_shares(program, inputs, bytes(32))[0], due)


@pytest.mark.parametrize("word_bytes", [4, 8])
def test_rounded_values_send_fewer_bytes_and_keep_their_sums(word_bytes):
    """Most values are far below what is rounded off, as a rare label's gradients are."""
    rows, rng = 4000, np.random.default_rng(0)
    table = np.vstack([rng.integers(0, 2, (2, rows)), np.where(rng.random(rows) < 0.01, 9000, -90)])

    def sums(spare):
        backend = IndicatorBackend(word_bytes, *table.shape, spare=spare)
        nodes = backend.frontier([backend.table[2].refreshed()])
        nodes.histogram([Bits(backend.table)[np.array([0])]])
        nodes.divide(Bits(backend.constant([[1]])))
        backend.keep("sums", nodes.histogram([Bits(backend.table)[np.array([1])]]).sums)
        found, sent = run_on_shares(program := Program(backend), {TABLE: table}, bytes(32))
        np.testing.assert_equal(found, run_in_clear(program, {TABLE: table}))
        return found["sums"], sent

    (exact, most), (rough, fewer) = sums(0), sums(8)
    assert 0 < abs(rough - exact).max() < 4 * 128 * (rows / 4) ** 0.5
    assert most - fewer >= 3 * rows


def test_a_hundred_thousand_rows_take_few_bytes_and_rounds():
    """The join sends two words for each cut besides."""
    design = TreeDesign(100_000, ((23,) * 12,) * 2, 1, True, False, count=80, depth=4, seed=0)
    program = training_program(design)
    assert program.traffic / design.rows + 8 * design.cuts < 25_000 and len(program.rounds) <= 303


@pytest.mark.parametrize(("classifies", "weighted"), [(True, False), (False, False), (True, True)])
def test_blank_rows_teach_the_trees_nothing(classifies, weighted):
    """Two thirds of the rows are blank. As links they would all be negatives that pass no cut."""
    links, rng = 600, np.random.default_rng(0)
    cuts = rng.integers(0, 2, (4, links))
    label = 1 - cuts[0] * cuts[3]
    start, target = (0 * label, label) if classifies else (-START_UNIT * label, 0 * label)
    own = [start, target, 0 * label, np.ones(links, int), *[np.full(links, 16)] * weighted]

    def scores(rows):
        design = TreeDesign(rows, ((2,), (2,)), 1, classifies, weighted, count=12, depth=2, seed=0)
        table = np.pad(np.vstack([*own, cuts]), ((0, 0), (0, rows - links)))
        kept = run_in_clear(training_program(design), {TABLE: table})
        return tree_sums(design.candidates, *kept.values(), cuts.T)[:, 0] / SCORE_UNIT

    unpadded = scores(links)
    assert np.ptp(unpadded) > 0.5
    np.testing.assert_allclose(scores(3 * links), unpadded, rtol=0.1, atol=0.05)
