"""Differential privacy, the ledger, and who sees what."""
