"""A party's answers: one module a protocol. Every module here is loaded."""
