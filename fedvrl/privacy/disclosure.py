"""Every kind of message in plain words: what it holds, and what protects it from its receiver.

Every message goes to or from the coordinator. One that it only relays is described as the
coordinator sees it; ``fedvrl.privacy.knowledge`` has what each role can work out in the end.
"""

from dataclasses import dataclass
from enum import Enum

from fedvrl.methods import LINKAGE_FREE

ENCODINGS = ("encoded-rows", "encrypted-vectors", "encrypted-cosines")
"""The kinds that the coordinator links rows by."""


class Protection(Enum):
    """From the most exposed to the least. A value is a short name and its meaning."""

    NONE = ("Unprotected", "The receiver can read it, row by row.")
    UNKNOWN = ("Not described", "This version of fedvrl does not know the message.")
    PSEUDONYMS = (
        "Pseudonymised",
        "Scrambled with a key that the coordinator lacks. Alike values still look alike, so treat "
        "it as personal data.",
    )
    FOR_THE_LEAD = (
        "For the lead only",
        "About individual people. The lead can read it; the coordinator cannot read the scores.",
    )
    TOTALS = ("Readable totals", "The receiver can read it. It describes groups or columns.")
    NOISE = (
        "Noise added",
        "Totals with random noise, which limits what they can show about any one row.",
    )
    MASKED = ("Masked", "Hidden under random numbers that the receiver does not have.")
    ENCRYPTED = ("Encrypted", "The receiver has no key for it.")
    SEALED = ("Sealed", "Encrypted from party to party. The coordinator only passes it on.")
    NO_DATA = ("No personal data", "Instructions, settings, public keys and acknowledgements.")

    @property
    def title(self) -> str:
        return self.value[0]

    @property
    def meaning(self) -> str:
        return self.value[1]


@dataclass(frozen=True)
class Exposure:
    content: str
    protection: Protection


def describe(kind: str, method: str = "") -> Exposure:
    """For a kind as a transcript names it, in a run of ``method``. An unknown one is not safe."""
    if method == "linked-labels" and kind in ENCODINGS:
        content = f"{describe(kind).content}. Beside each, its label in the clear"
        return Exposure(content, Protection.NONE)
    for protection, kinds in _KINDS.items():
        if kind in kinds:
            rows = "groups' sums" if method in LINKAGE_FREE else "rows"
            return Exposure(kinds[kind].format(rows=rows), protection)
    return Exposure(f'A message of the kind "{kind}"', Protection.UNKNOWN)


_KINDS = {
    Protection.NONE: {
        "clear-rows": "Its {rows}, with no identifiers",
        "clear-marks": "For each of its rows, which categories it is in",
    },
    Protection.PSEUDONYMS: {
        "encoded-rows": "A scrambled code of each person's identifiers, in shuffled order, with "
        "its duplicates marked",
        "encrypted-vectors": "Which of its rows have the same shared values, and those values "
        "encrypted",
        "encrypted-cosines": "Which of its rows have the same shared values, and, encrypted, how "
        "alike each is to the lead's",
        "formed-blocks": "A code for each group of people with the same shared values; its "
        "number of rows and its column names",
        "formed-bags": "A code for each group of people with the same shared values",
    },
    Protection.FOR_THE_LEAD: {
        "deliver-scores": "Which of its rows were linked, and the partners' share of each score",
        "assess-scores": "Which held-out rows were linked, and the partners' share of each score",
    },
    Protection.TOTALS: {
        "identifier-profiles": "What kind of thing each identifier is, and how much it varies",
        "join-shape": "Its number of rows, its column names and how many categories each has",
        "column-names": "Its column names",
        "begin-join": "How many rows or groups were matched",
        "accept-plan": "Which of its own categories are too small and must be merged or dropped; "
        "the other parties' table sizes",
        "decrypted": "Totals that it decrypted under a mask. The coordinator can take off "
        "a mask of its own, and not a partner's",
        "solve-rotated": "The totals over the joined table after a secret rotation, which it "
        "decrypts",
        "rotated-solution": "The model in rotated form, and how well it fits",
        "own-moments": "The averages of its columns, and how they vary together",
        "locked-rados": "Its sums for each group. Only groups that every party has can be opened",
        "clear-weights": "Each group's share of positive labels",
        "accept-weights": "The lead's share of positive labels in each group",
        "unmask-operator": "The average of its own columns in each class, as estimated from the "
        "lead's label proportions",
        "deliver-model": "The model's weights for its own columns",
        "scoring-offer": "Which training its model is from; from the lead, also how many rows it "
        "brings and how they are to be linked",
        "held-out-figures": "How well each model did on the held-out rows, as summary figures",
    },
    Protection.NOISE: {
        "noisy-release": "Counts and sums for each group, and how its columns vary together",
    },
    Protection.MASKED: {
        "decrypt-cosines": "How alike the parties' rows are, for it to decrypt without seeing",
        "decrypt-counts": "Counts of linked rows by category, for it to decrypt without seeing",
        "decrypt-moments": "Totals over the joined table, for it to decrypt without seeing",
        "rekey-moments": "Totals over the joined table, for it to encrypt again without seeing",
        "transpose-system": "Rotated totals, for it to rearrange without seeing",
        "decrypt-operator": "A partner's class averages, for it to decrypt without seeing",
        "sealed-shares": "Its shuffled {rows} or category marks, and the mask's key sealed for a "
        "party that helps with the sums",
        "sum-marks": "The key to another party's mask, and shuffled positions to add up",
        "select-rows": "The key to another party's mask, and shuffled positions to keep",
        "ring-share": "A share of the joined table, or of its totals. The coordinator can put "
        "together only the totals",
        "multiply-shares": "Its share of the joined table",
        "masked-parts": "Its share of the score for each of its rows",
    },
    Protection.ENCRYPTED: {
        "multiply-vectors": "The lead's distinct shared values",
        "encrypted-marks": "For each of its rows, which categories it is in",
        "encrypted-rows": "Its {rows}, with no identifiers",
        "multiply-rows": "The parties' {rows}, lined up with its own, with look-alike blanks where "
        "none matched",
        "multiplied-rows": "Totals over the joined table",
        "rekeyed-moments": "Totals over the joined table; the coordinator can read only the share "
        "of positive labels",
        "transposed-system": "Rotated totals over the joined table",
        "encrypted-weights": "A weight for each group, made from its share of positive labels",
        "apply-weights": "The lead's weight for each group",
        "masked-operator": "The estimated average of its columns in each class",
    },
    Protection.SEALED: {
        "sealed-secrets": "The secret that the parties share for this run",
        "accept-secret": "The secret that the parties share for this run",
        "join-begun": "The size of its table, for the other parties",
        "sealed-rules": "How the shared columns are cut into groups",
        "form-blocks": "How the lead cuts the shared columns into groups",
        "form-bags": "How the lead cuts the shared columns into groups",
        "mask-parts": "How many rows the lead brings, and which models it uses",
    },
    Protection.NO_DATA: {
        "hello": "The plan of the run",
        "greeting": "Its name and public keys",
        "done": "An acknowledgement",
        "declined": "A refusal, and its reason",
        "seal-secret": "A request to draw the run's secret",
        "describe-identifiers": "A request to describe its identifiers",
        "encode-identifiers": "How to scramble its identifiers",
        "encrypt-vectors": "A request to encrypt its shared values",
        "prepare-rows": "A request to turn its columns into numbers",
        "publish-key": "A request to make an encryption key",
        "published-key": "A public encryption key",
        "encrypt-marks": "A request to encrypt its category marks",
        "encrypt-rows": "A request to encrypt its {rows}, and public keys",
        "show-marks": "A request for its category marks",
        "show-rows": "A request for its {rows}",
        "deal-marks": "A request to mask its category marks, and a random seed",
        "deal-rows": "A request to mask its {rows}, and a random seed",
        "name-columns": "A request for its column names",
        "release-sums": "A request for its noisy release",
        "choose-rules": "A request to choose the groups",
        "show-own-moments": "A request for its columns' averages",
        "show-rados": "A request for its groups' sums",
        "encrypt-weights": "A request to encrypt its groups' weights",
        "show-weights": "A request for its groups' weights",
        "open-scoring": "Which models to score with",
        "close-scoring": "A request to forget the run's secrets",
    },
}
