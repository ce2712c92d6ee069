"""A Flower app that compares a strategy of its own with fedvrl's."""

from fedvrl.learning.ridge import fit
from simulations.app import comparison_apps
from strategies import LinkedStrategy


class HeavyRidge(LinkedStrategy):
    """Opens the joined table's second moments to the coordinator, and shrinks the fit hard."""

    def learn(self, run, table):
        moments = yield from table.moments()
        return fit(moments, ridge=5.0)


apps = comparison_apps(["local", "linked", HeavyRidge])
