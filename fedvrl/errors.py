"""Errors that users can act on. Each message names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class FedvrlError(Exception):
    """Shown to the user as one message, with no traceback.

    ``code`` names the cause for programs, where a method cannot run on a study. The words of the
    message may change between releases.
    """

    exit_status = 1

    def __init__(self, message: str = "", code: str = "") -> None:
        super().__init__(message)
        self.code = code


class InputError(FedvrlError):
    """A file, setting or argument cannot be used.

    The text may quote a cell, so it never leaves the party that raised it.
    """

    exit_status = 2


class ChangedData(InputError):
    """Rows to score have clearly changed since training. The text names columns, and no cell."""


class RunError(FedvrlError):
    """A run that started could not finish: a role is missing, or a check failed."""


class Refusal(RunError):
    """A role declines a request. The text goes to the other roles, so it holds no cell value."""

    party = ""
    """At the coordinator: the party that declined, if one did."""


class PublicInputError(Refusal, InputError):
    """Bad input whose text names only settings and columns, so that it may leave its party."""

    exit_status = 2


class MalformedMessage(Refusal):
    """A payload is cut short, too large, of the wrong shape or of another version."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known word, with a leading space; else nothing."""
    spelled = {name.casefold(): name for name in known}
    nearest = get_close_matches(word.casefold(), spelled, n=1, cutoff=0.6)
    return f' Did you mean "{spelled[nearest[0]]}"?' if nearest else ""
