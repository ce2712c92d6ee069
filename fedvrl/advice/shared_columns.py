"""How much the shared columns can carry to a partner without labels, and which more would help.

The lead tries ``rados-trees`` on itself: its own columns stand in for a partner's, and are fitted
to the bags' noisy proportions. It has the labels, so it can see how much of them that finds.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fedvrl.arrays import Bools, Floats, Integers
from fedvrl.features.encoding import Features
from fedvrl.learning.tasks import BINARY, task_named
from fedvrl.names import find
from fedvrl.rados.bag_model import coarse_codes, fit_to_bags, terms_of
from fedvrl.rados.bags import BagTree
from fedvrl.rados.own_parts import least_in_a_bag, most_bags, one_row_each
from fedvrl.study import Study
from fedvrl.tables.io.sheet import counted, quote
from fedvrl.tables.party import PartyTable

_MOST_ROWS, _MOST_COLUMNS, _MOST_TRIED, _MOST_BAGS = 20_000, 40, 6, 300
_HELPS = 0.05


def outlook(study: Study, tables: Mapping[str, PartyTable]) -> Iterator[str]:
    """Sentences for ``check``, from training rows that include the lead's."""
    lead = one_row_each(tables[study.lead])
    rng = np.random.default_rng(study.seed)
    lead = lead.take(rng.permutation(len(lead))[:_MOST_ROWS])
    count = len(BagTree.grow(lead.shared, least_in_a_bag(study), most_bags(lead), rng))
    formed = f"They form {counted(count, 'bag')} of people." if study.shared else "There are none."
    if all(party.labels for party in study.parties.values()):
        yield (
            f"{formed} Every party has labels, so rados-trees needs none: they only show how far "
            "the parties' columns repeat each other, and do that well from about 100 bags."
        )
        return
    assert task_named(study.task) is BINARY
    trial = _Trial(study, lead)
    if len(trial.own) < 2:
        yield f"{formed} {study.lead} has too few columns of its own to try what they carry."
        return
    now = trial.carried(study.shared)
    yield (
        f"{formed} Tried on {study.lead}'s own columns, the bags' label proportions find "
        f"{_roughly(now)} of what the labels would. A partner may do better or worse."
    )
    others = [table for name, table in tables.items() if name != study.lead]
    common = [c for c in trial.own if others and all(find(c, map(str, t.features)) for t in others)]
    rest = [column for column in trial.own if column not in common]
    tried = {
        c: trial.carried([*study.shared, c]) for c in common[:_MOST_TRIED] + rest[:_MOST_TRIED]
    }
    helpful = sorted((c for c in tried if tried[c] > now + _HELPS), key=lambda c: -tried[c])
    if held := next((column for column in helpful if column in common), None):
        yield (
            f"Of the other columns that every file has, {quote(held)} would help most: with it "
            f"under shared, they find {_roughly(tried[held])}."
        )
    if helpful and helpful[0] != held:
        yield (
            f"If every party can get {quote(helpful[0])}, that would help most: with it under "
            f"shared, they find {_roughly(tried[helpful[0]])}."
        )
    if not helpful:
        yield f"None of the {counted(len(tried), 'further column')} tried would add much."


class _Trial:
    """``own`` are the lead's columns that are not shared, the most telling first."""

    def __init__(self, study: Study, lead: PartyTable) -> None:
        assert lead.labels is not None
        self.study, self.labels = study, (lead.labels > 0).astype(np.float64)
        self.frame = lead.columns
        features, codes = coarse_codes(lead, study)
        self.codings = dict(zip(features.columns, features.codings, strict=True))
        self.codes = dict(zip(features.columns, codes[:].T, strict=True))
        own = [column for column in self.codes if column not in lead.shared]
        self.own = sorted(own, key=lambda c: -_told(self.codes[c], self.labels))[:_MOST_COLUMNS]
        used = [*self.own, *(column for column in self.codes if column in lead.shared)]
        terms = [terms_of(self.codings[c], np.bincount(self.codes[c]))[self.codes[c]] for c in used]
        self.column = np.repeat(used, [each.shape[1] for each in terms])
        self.terms = np.column_stack([np.zeros((len(lead), 0)), *terms])
        self.gram = self.terms.T @ self.terms

    def carried(self, shared: Sequence[str]) -> float:
        """The share of the label's variance that the bag model explains, of that which least
        squares on the same terms would. Both are beyond the shared columns' own.
        """
        study, rng = self.study, np.random.default_rng(self.study.seed)
        bags = BagTree.grow(self.frame[list(shared)], least_in_a_bag(study), _MOST_BAGS, rng)
        members, epsilon = bags.members(self.frame), study.privacy.epsilon
        counts = bags.sums(members, self.labels[:, None])[:, 0]
        shares = (counts + rng.laplace(0, 1 / epsilon, len(bags))) / bags.counts(members)
        used = list(dict.fromkeys(self.column.tolist()))
        features = Features(codings=tuple(self.codings[column] for column in used))
        codes = np.column_stack([self.codes[column] for column in used])
        part = fit_to_bags(features, codes, bags, members, shares, epsilon, shared)[0]
        if not (columns := part.features.columns):
            return 0.0
        scores = part.forests[0].score(np.column_stack([self.codes[c] for c in columns]))[:, 0]
        known = np.isin(self.column, shared)
        labels, scores = (self._beyond(known, each) for each in (self.labels, scores))
        left = self._beyond(np.ones(len(known), bool), self.labels)
        possible = labels @ labels - left @ left - left.var() * np.count_nonzero(~known)
        found = max(float(labels @ scores), 0) ** 2 / (scores @ scores)
        return float(min(found / possible, 1)) if possible > 0 else 0.0

    def _beyond(self, terms: Bools, values: Floats) -> Floats:
        gram = self.gram[np.ix_(terms, terms)] + np.eye(terms.sum())
        slopes = np.zeros(len(terms))
        slopes[terms] = np.linalg.solve(gram, (values @ self.terms)[terms])
        return np.asarray(values - values.mean() - self.terms @ slopes)


def _told(codes: Integers, labels: Floats) -> float:
    """The sum of squares between a column's codes, less what chance gives."""
    counts, sums = np.bincount(codes), np.bincount(codes, labels - labels.mean())
    return float((sums**2 / counts.clip(1)).sum() - (np.count_nonzero(counts) - 1) * labels.var())


def _roughly(share: float) -> str:
    return f"about {round(20 * share) * 5}%" if share >= 0.025 else "next to none"
