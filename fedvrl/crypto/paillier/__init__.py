"""Packed Paillier encryption, on all cores."""
