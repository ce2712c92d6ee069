"""Hosting a party: Flower's SuperNode, and a resident worker that runs only the installed code."""
