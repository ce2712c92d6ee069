"""Hosting a party: its connection, and a worker that runs only the installed ClientApp."""
