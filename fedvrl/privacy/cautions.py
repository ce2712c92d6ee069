"""What the protocols leave unprotected, in the words of the privacy sheet."""

from typing import NamedTuple


class Caution(NamedTuple):
    heading: str
    text: str


TRUST = Caution(
    "Everyone is trusted to follow the rules.",
    "The protection is against roles that run the protocol as written and study what they see. "
    "The coordinator must be none of the parties, and must share what it knows with none of them.",
)
TRUST_BETWEEN_TWO = Caution(
    "Both parties are trusted to follow the rules.",
    "The protection is against a party that runs the protocol as written and studies what it sees. "
    "The lead is the coordinator too. One that changes its software, or invents rows, can find out "
    "whom its partner knows and read some of its values, and the partner cannot tell.",
)
OWN_COEFFICIENTS = Caution(
    "A party's own coefficients hint at which of its rows were linked.",
    "No message says who is linked, and the model is not differentially private. The hint is "
    "slight with many rows to a column. Where a party has fewer unlinked people than "
    "columns it may be able to name them, and two "
    "runs that differ by one row show whether that row was linked.",
)
ANONYMOUS_MATCHES = Caution(
    "The lead sees how well anonymous rows match.",
    "It learns how many match keys each pair of rows shares, and neither whose rows they are "
    "nor which keys. In files with no typos, a count can still point to one of its rows that "
    "has unusually many blank identifiers.",
)
IDENTIFIERS = {
    "keys": Caution(
        "Scrambled identifiers are still personal data.",
        "They are keyed hashes of match keys, and none repeats within a message. The "
        "coordinator sees how many a pair of rows shares, and can recognise a person across a "
        "model's training and its scorings. Whoever also has the key can test a guessed name.",
    ),
    "clk": Caution(
        "Scrambled identifiers are still personal data.",
        "They are Bloom filters, from which the coordinator can work out most people's names "
        "with a public directory, and without the key. "
        "The coordinator can also recognise a person across a "
        "model's training and its scorings.",
    ),
    "exact": Caution(
        "Scrambled identifiers are still personal data.",
        "The coordinator sees which are equal, and can recognise a person across a model's "
        "training and its scorings. Whoever also has the key can test a guessed name.",
    ),
    "cosine": Caution(
        "Linking on the shared columns shows their pattern.",
        "The coordinator sees how alike every two rows are, which gives the shared columns' "
        "values away up to a linear map.",
    ),
}
MOMENTS = Caution(
    "Linked training is encrypted, and not differentially private.",
    "The totals that the coordinator ends with hold two-way tables, small cells included. Two "
    "columns that differ in a single linked row give that joined row away, and so do two runs that "
    "differ by one row. Merging small categories removes the common case and is no guarantee. "
    "The default, blind_solve = true with a built-in learner, opens none.",
)
BLIND = Caution(
    "A blind solve hides the totals, and is not differentially private.",
    "One role sees them after a secret rotation, which shows how strongly the columns go together "
    "and not which ones do. With only a handful of columns in all, that can give their table away. "
    "In a linked run the coordinator also gets the counts of categories.",
)
TREES = Caution(
    "Joint trees stay hidden, and are not differentially private.",
    "No role sees a split or a leaf, but the first two parties' model parts together are the whole "
    "model. The lead learns each score, which depends on the partners' columns, and it can learn "
    "more of a person by scoring them again with other values of its own. It also learns roughly "
    "how its unlinked people, as a group, differ from what its own model expects.",
)
CLASSES = Caution(
    "Linking by class shows the labels.",
    "In linked-labels, the coordinator learns the class of each scrambled identifier.",
)
GROUPS = Caution(
    "Group sums are exact.",
    "Outside dp-rados they carry no noise. Small groups are pooled, which is no guarantee: two "
    "runs that differ by one row give that row away.",
)
BAGS = Caution(
    "In rados-trees, only the label proportions are differentially private.",
    "Their noise hides any one person's label from a partner without labels. The groups' bounds "
    "and rough sizes, and the few rounded figures that give the weights, have no such guarantee.",
)
OWN_TOTALS = Caution(
    "In rados, each party shows exact totals over its own table.",
    "That is so where a party has no labels, or the study sets blind_solve = false. They count the "
    "rows in every pair of its categories, however few, though no two columns in them differ in "
    "fewer than min_group rows. Less the opened totals of a linked run, they describe the rows "
    "that were not linked.",
)
NOISE = Caution(
    "Differential privacy covers one row of one party's table.",
    "It is lost once those rows serve another method, an evaluation or scoring; a party may allow "
    "dp-rados alone. Each run spends budget. A label or shared column that several parties hold is "
    "released once by each.",
)
LINKED_NOISE = Caution(
    "In dp-linked, differential privacy covers what is said about a person, not who is there.",
    "It hides one person's features and label, at every party at once. The identifiers, the sizes "
    "of the files and the links have no noise. Two parties add the noise, so it holds against any "
    "one role and not against two together. Each run spends budget, and the guarantee is lost once "
    "those rows serve an evaluation, scoring or a method without noise.",
)
TWO_PARTIES = Caution(
    "If two parties collude,", "they learn which of their rows were linked to each other."
)
EVALUATION = Caution(
    "An evaluation describes groups, and is not differentially private.",
    "Its noise blurs whether one person is linked. Among only a few hundred, an unusual person can "
    "still show. Repeated evaluations average the noise out, so each partner caps them.",
)
TWO_HELPERS = Caution(
    "If the first two parties collude,",
    "they learn every party's joined rows, because the shares engine uses them as its helpers. "
    "Any further party must consent to that engine.",
)
LATTICE = Caution(
    "The cryptography between two parties is fedvrl's own code, and has had no outside audit.",
    "It follows published protocols for oblivious transfer and lattice (ring-LWE) encryption, "
    "with AES and the curve from libraries.",
)
