"""The moments of a hidden join: one file an engine, each role's steps as plain functions."""
