"""Messages that only stored transcripts hold. Their sheets must say what those runs gave away.

A message that comes to reveal less or more gets a new name, and its old disclosure is kept here.
"""

from fedvrl.privacy.disclosure import Disclosure, Protection, routine

RETIRED = (
    Disclosure(
        "scoring-offer",
        Protection.TOTALS,
        "Which training its model is from; from the lead, also how many rows it brings and how "
        "they are to be linked; from a partner that consents to reasons, its column names",
    ),
    routine(
        "prepare-scored-cuts", "A request to turn the rows to score into the model's yes/no cuts"
    ),
    Disclosure(
        "scored-cuts",
        Protection.TOTALS,
        "Its number of rows and of cuts, and the public draws that the trees chose from",
        coordinator="Each party's number of rows, and its column names.",
    ),
    Disclosure(
        "pair-scored-rows", Protection.FOR_THE_LEAD, "Which of its rows to score were linked"
    ),
    Disclosure(
        "scored-trees",
        Protection.TOTALS,
        "Its number of cuts, and the public draws that the trees chose from",
    ),
    Disclosure(
        "mask-parts",
        Protection.SEALED,
        "How many rows the lead brings, and which models it uses",
        receiver="How many rows the lead scored, and not which.",
    ),
    Disclosure(
        "pad-parts",
        Protection.TOTALS,
        "How many rows the lead brings, and which models it uses",
        receiver="How many rows the lead scored, and not which, nor how many it knows.",
    ),
    Disclosure("masked-parts", Protection.MASKED, "Its share of the score for each of its rows"),
    routine("blind-queries", "Which match keys to use"),
    Disclosure(
        "answered-queries",
        Protection.ENCRYPTED,
        "The lead's match keys and its own, blinded by a secret that it draws for this run",
        coordinator="The partner's number of rows, and how many pairs of them share a match key.",
    ),
    Disclosure(
        "accept-plan",
        Protection.TOTALS,
        "Which of its own categories are too small and must be merged or dropped; the other "
        "parties' table sizes",
        receiver="The other parties' table sizes.\n{small_groups}",
    ),
    Disclosure(
        "deliver-scores",
        Protection.FOR_THE_LEAD,
        "Which of its rows were linked, and the partners' share of each score",
        receiver="Which of its people every partner knows, and the sum of the partners' shares of "
        "each one's score.\nIf it asked for reasons: each partner's share on its own; or, from "
        "a partner that consents, the columns that raised the score most, and by how much.",
    ),
    Disclosure(
        "standardise-design",
        Protection.TOTALS,
        "Roughly the most rows that one person has at the lead",
    ),
    Disclosure(
        "assess-scores",
        Protection.FOR_THE_LEAD,
        "Which held-out rows were linked, and the partners' share of each score",
        receiver="Which of its held-out people every partner knows, and the sum of the partners' "
        "shares of each one's score.",
    ),
    Disclosure(
        "rekey-moments",
        Protection.MASKED,
        "Totals over the joined table, for it to encrypt again without seeing",
    ),
    Disclosure(
        "rekeyed-moments",
        Protection.ENCRYPTED,
        "Totals over the joined table; the coordinator can read only the share of positive labels",
    ),
    Disclosure(
        "transpose-system", Protection.MASKED, "Rotated totals, for it to rearrange without seeing"
    ),
    Disclosure("transposed-system", Protection.ENCRYPTED, "Rotated totals over the joined table"),
    Disclosure(
        "solve-rotated",
        Protection.TOTALS,
        "The totals over the joined table after a secret rotation, which it decrypts",
        receiver="The totals after a secret rotation: how much the joined columns vary, and follow "
        "the label, along their main directions, but not what those directions are.",
    ),
    Disclosure(
        "rotated-solution",
        Protection.TOTALS,
        "The model in rotated form, and how well it fits",
        coordinator="The share of positive labels, and how well the model fits.",
    ),
    Disclosure(
        "begin-join",
        Protection.TOTALS,
        "How many rows or groups were matched",
        receiver="The number of {matched}; where the lead has several rows a person, also the "
        "number of people, rounded down. From those the lead may work out whether somebody with "
        "unusually many rows is linked.",
    ),
    Disclosure(
        "summed-mask",
        Protection.TOTALS,
        "The mask on the total of the lead's errors over its unlinked rows",
        coordinator="Over the lead's rows that were not linked, its own model's total error at "
        "seven shifts, and its squared errors. They give that group's mean label, or nearly the "
        "size of each class however small; its weight; and the rough shape of its scores.",
    ),
    Disclosure(
        "align-rows",
        Protection.ENCRYPTED,
        "A random pseudonym for each person whom either party has",
        receiver="The number of links, and not which of its rows they are. The lead's number of "
        "rows and of numeric and 0/1 terms, and roughly the most that one person weighs.",
    ),
    Disclosure(
        "keep-estimates",
        Protection.SEALED,
        "How rows were linked, and the size of a numeric label's spread to a factor of 2",
        receiver="The coefficients of its own columns, their standard errors, and how far each "
        "still moved in the last step or rests on the penalty.\nWhere one of its rows has a "
        "wild value, those show whether that person was linked, and roughly their label.",
    ),
    Disclosure(
        "identifier-profiles",
        Protection.TOTALS,
        "What kind of thing each identifier is, and how much it varies",
    ),
    Disclosure(
        "key-proposal",
        Protection.TOTALS,
        "The kind of each identifier and how varied it is; from the partner, the match keys to use",
        coordinator="The kind of each identifier, how varied it is, and which parts of them the "
        "partner's file suits as match keys.",
    ),
    Disclosure(
        "join-shape",
        Protection.TOTALS,
        "Its number of rows, its column names and how many categories each has; for a "
        "numeric label, its rough range; for classes, a factor that tempers the logits",
        coordinator="Each party's number of rows, and its column names.",
    ),
    Disclosure(
        "deliver-model",
        Protection.TOTALS,
        "The model's weights for its own columns",
        coordinator="The model's weights.",
        receiver="The weights of its own columns.",
    ),
    Disclosure(
        "keep-unrotated",
        Protection.TOTALS,
        "The model's weights for its own columns",
        receiver="The weights of its own columns.",
    ),
    Disclosure(
        "plan-trees",
        Protection.TOTALS,
        "The number of links, and how many cuts each party's columns have",
        receiver="How many columns the other parties use and how many cuts each has, with no "
        "names or values; and the number of classes.",
    ),
    Disclosure(
        "unmixed-solution",
        Protection.TOTALS,
        "The lead's coefficients, and the partner's under masks",
        coordinator="Its own coefficients, which hint at who was linked, and can name the "
        "unlinked where they are few."
        "\nFor a yes/no label, the sums of squares of the partner's standardised coefficients.",
    ),
    Disclosure(
        "keep-coefficients",
        Protection.TOTALS,
        "Its own coefficients, and the one factor that turns them into scores",
        receiver="Its own coefficients, which hint at who was linked, and can name the "
        "unlinked where they are few.\nFor a numeric label, its standard deviation at the lead.",
    ),
    Disclosure(
        "multiply-aligned",
        Protection.ENCRYPTED,
        "The partner's encrypted row, or encrypted zeros, for each of its people",
    ),
    Disclosure(
        "lead-moments",
        Protection.ENCRYPTED,
        "Totals over the linked rows, in two shares, and the mean and spread of its label",
    ),
    Disclosure(
        "mix-rows",
        Protection.MASKED,
        "One share of totals over the linked rows; the other is under the lead's key",
    ),
    Disclosure(
        "mixed-rows", Protection.MASKED, "Mixed totals over the linked rows, to be rearranged"
    ),
    Disclosure(
        "mix-columns",
        Protection.ENCRYPTED,
        "Mixed totals under the lead's key, and a blind test for small groups",
        receiver="Whether any category has too few linked people, and not which.",
    ),
    Disclosure(
        "locked-system",
        Protection.TOTALS,
        "The totals over the linked rows after a secret random mixing, which open only if no "
        "group is too small",
        coordinator="Whether any category has too few linked people, and not which.\n"
        "Roughly how much the joined columns vary along their main directions, and not what those "
        "are.\nHow well the model fits, and the share of positive labels among the linked rows.",
    ),
    Disclosure("unmix-solution", Protection.ENCRYPTED, "The model in mixed form"),
    Disclosure(
        "aligned-rows",
        Protection.ENCRYPTED,
        "A pseudonym for each of the lead's people, and the partner's rows under its own key",
    ),
)
