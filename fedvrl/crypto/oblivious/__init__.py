"""Circuits between two parties with no dealer, by oblivious transfer and ring-LWE."""
