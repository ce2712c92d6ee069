"""A study's parties, each on a known node of some Grid."""

from collections.abc import Mapping

from flwr.serverapp import Grid

from fedvrl.messages.steps import R, Step
from strategies.base import ProtocolStrategy
from strategies.outcome import Outcome
from strategies.protocols.housekeeping import ask_nodes
from strategies.rounds import T


class Parties:
    """Runs strategies and single requests with no timeout: the grid reports a lost node."""

    def __init__(self, grid: Grid, nodes: Mapping[str, int]) -> None:
        self.grid, self.nodes = grid, nodes

    def run(self, strategy: ProtocolStrategy[T]) -> Outcome[T]:
        return strategy.run(self.grid, timeout=None, nodes=self.nodes)

    def ask(self, requests: Mapping[str, Step[R]]) -> dict[str, R]:
        return ask_nodes(self.grid, self.nodes, requests, None)

    def ask_all(self, request: Step[R]) -> dict[str, R]:
        return self.ask(dict.fromkeys(self.nodes, request))
