"""fedvrl on a stock Flower federation. Every machine has fedvrl installed."""

from clients.hosting.stock import client_app
from strategies.hosting.stock import server_app

__all__ = ["client_app", "server_app"]
