"""What each method and engine needs, serves and spends. Code asks these records, never a name.

No field has a default, so a new method cannot go uncharged or undeclared.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, Flag, auto

from fedvrl.errors import InputError, did_you_mean
from fedvrl.privacy import cautions
from fedvrl.privacy.cautions import Caution


class Need(Flag):
    """What a method's runs ask of a party, which serves no request beyond them."""

    NOTHING = 0
    TRUTH = auto()  # who is really who, which only a simulation knows
    LINKS = auto()  # record linkage of the training rows
    CLASSES = auto()  # labels at every party, shown beside the encodings
    BLOCKS = auto()  # groups of rows, matched in place of people
    BAGS = auto()  # groups that the lead cuts, over which the parties' own models are compared
    JOIN = auto()  # a hidden table of the links or the blocks
    MOMENTS = auto()  # that table's second moments, opened or solved blind
    NOISY_MOMENTS = auto()  # those moments, opened only under the parties' noise
    CIRCUIT = auto()  # arithmetic on that table's shares, by the installed learner
    UNLINKED = auto()  # totals of the lead's own errors over its unlinked rows, to calibrate them
    OWN_MOMENTS = auto()  # each party's moments over its own table
    RADOS = auto()  # each block's signed sum, as in the published learners
    OPEN_RADOS = auto()  # those sums, shown to the coordinator
    PUBLIC_BOUNDS = auto()  # a [columns] section that covers every column
    NOISY_SUMS = auto()  # one differentially private release of block sums
    MODEL = auto()  # each party keeps a part of a joint model
    OBLIVIOUS = auto()  # it also has protocols for a lead that is the coordinator
    SCORES = auto()  # stored models, used on the lead's rows, which are linked anew


class BackEnd(Flag):
    """Who does the arithmetic on hidden values."""

    PLAIN = auto()  # the coordinator, on values that nothing hides: the clear engine
    THREE_ROLES = auto()  # the parties, and a coordinator that is none of them
    TWO_PARTIES = auto()  # a lead that is the coordinator, and its one partner
    ANY = PLAIN | THREE_ROLES | TWO_PARTIES


class Solver(Flag):
    """How a run gets from what the parties hold to a model."""

    NONE = auto()  # it trains no joint model
    OPEN = auto()  # the joined moments are opened to the coordinator, which solves
    NOISY = auto()  # the same, under the parties' differential privacy noise
    BLIND = auto()  # the coordinator solves a system that the parties have secretly rotated
    MIXED = auto()  # the lead solves a system that its partner has mixed under encryption
    CIRCUIT = auto()  # a learner runs on shares, and each party keeps what that gives it
    SUMS = auto()  # the coordinator learns from sums that each party sends it
    APART = auto()  # each party fits a part of its own, and the lead weighs the parts


class Spends(Enum):
    """What a run is entered as in a party's ledger."""

    NOTHING = auto()  # nothing leaves a party
    EPSILON = auto()  # the study's epsilon and delta: all that leaves is differentially private
    GUARANTEE = auto()  # exact figures leave, which ends any guarantee for those rows


@dataclass(frozen=True, kw_only=True)
class Engine:
    """How a join is hidden. One that ``encrypts`` needs no dealer, and runs no circuit."""

    name: str
    protects: bool
    encrypts: bool
    cautions: tuple[Caution, ...]

    @property
    def title(self) -> str:
        """Its name for a user, to whom shares between two parties are shares, as in a consent."""
        return SHARES.name if self is OBLIVIOUS else self.name


PAILLIER = Engine(name="paillier", protects=True, encrypts=True, cautions=(cautions.TWO_PARTIES,))
SHARES = Engine(name="shares", protects=True, encrypts=False, cautions=(cautions.TWO_HELPERS,))
CLEAR = Engine(name="clear", protects=False, encrypts=False, cautions=())
ENGINES = (PAILLIER, SHARES, CLEAR)
"""Those of the hidden join, which a coordinator forms."""

OBLIVIOUS = Engine(name="oblivious", protects=True, encrypts=False, cautions=(cautions.LATTICE,))
"""Circuits between two parties. Where the lead coordinates, a method that lists it runs on it."""


@dataclass(frozen=True, kw_only=True)
class Method:
    """``title`` and ``meaning`` are for the report, and may name the ``{lead}``.

    A ``flexible`` learner finds interactions. The first of the ``engines`` stands in for one that
    is asked for and not listed; with none, the method joins nothing. ``cautions`` are its own
    entries on the privacy sheet.
    """

    name: str
    title: str
    meaning: str
    needs: Need
    tasks: tuple[str, ...]
    engines: tuple[Engine, ...]
    spends: Spends
    flexible: bool
    by_default: bool
    cautions: tuple[Caution, ...]

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z-]{1,30}", self.name):
            raise ValueError("a method's name has up to 30 small letters and hyphens")
        if not isinstance(self.spends, Spends) or (
            self.needs & ~Need.TRUTH and self.spends is Spends.NOTHING
        ):
            raise ValueError(f"{self.name} must declare what it spends of a party's budget")

    @property
    def alone(self) -> bool:
        """Whether the lead runs it with no partner."""
        return not self.needs

    @property
    def ideal(self) -> bool:
        return Need.TRUTH in self.needs

    @property
    def federated(self) -> bool:
        return Need.MODEL in self.needs

    @property
    def linked(self) -> bool:
        return Need.LINKS in self.needs

    @property
    def linkage_free(self) -> bool:
        return self.federated and not self.linked

    @property
    def private(self) -> bool:
        """Whether it is differentially private."""
        return self.spends is Spends.EPSILON

    @property
    def weighs(self) -> bool:
        """Whether it trains with the study's weight."""
        return not (self.linkage_free or self.private)


_methods: dict[str, Method] = {}


def register(method: Method) -> Method:
    """Let this process's comparisons, consents and reports name ``method``."""
    reserved = method.name in (SCORING.name, EVALUATION.name, BASELINE.name)
    if reserved or _methods.setdefault(method.name, method) != method:
        raise ValueError(f'there is already a method named "{method.name}"')
    return method


def known(where: Callable[[Method], bool] = bool) -> tuple[Method, ...]:
    """The registered methods for which ``where`` holds."""
    return tuple(filter(where, _methods.values()))


def names(where: Callable[[Method], bool] = bool) -> tuple[str, ...]:
    return tuple(method.name for method in known(where))


def method_named(name: str) -> Method:
    """For a name in stored results or a run's plan. Of an unknown one the worst is assumed."""
    unknown = replace(LINKED, name="unknown", title=name, meaning="", needs=Need.MODEL)
    reserved = {method.name: method for method in (SCORING, EVALUATION, BASELINE)}
    return (_methods | reserved).get(name, unknown)


def choose(name: str, known: Sequence[str], what: str) -> str:
    """``name`` if it is among ``known``; else an error that lists them."""
    if name not in known:
        raise InputError(
            f'There is no {what} "{name}" here.{did_you_mean(name, known)} '
            f"Choose from: {', '.join(known)}."
        )
    return name


def values_columns(value: str) -> bool:
    """Whether each column is to be valued, and not only each partner."""
    return choose(value, ("parties", "columns"), "kind of value") == "columns"


def choose_engine(name: str) -> Engine:
    engines = {engine.name: engine for engine in ENGINES}
    return OBLIVIOUS if name == OBLIVIOUS.name else engines[choose(name, list(engines), "engine")]


def engine_for(
    method: Method, asked: Engine, *, weighted: bool, between_two: bool = False
) -> Engine:
    """``asked``, or the engine that stands in for it.

    ``weighted`` moments are products of three secrets, which only a circuit on shares can form.
    """
    if between_two and asked.protects and OBLIVIOUS in method.engines:
        return OBLIVIOUS
    if asked is OBLIVIOUS and method.engines:
        asked = PAILLIER
    if weighted and not between_two and Need.MOMENTS in method.needs and asked.encrypts:
        return SHARES
    return asked if asked in method.engines or not method.engines else method.engines[0]


def choose_federated(name: str) -> Method:
    return _methods[choose(name, names(lambda method: method.federated), "federated method")]


def choose_methods(
    given: str | Iterable[str] | None, where: Callable[[Method], bool] = bool
) -> tuple[Method, ...]:
    """Those in a list or in comma-separated text, once each and in order. None is the default."""
    if given is None:
        return known(lambda method: method.by_default)
    listed = given.split(",") if isinstance(given, str) else given
    chosen = {choose(name.strip(), names(where), "method") for name in listed if name.strip()}
    if not chosen:
        raise InputError(f"No method was named. Choose from: {', '.join(names(where))}.")
    return known(lambda method: method.name in chosen)


_ANY_TASK = ("binary", "regression", "multiclass")
_LINKED = Need.LINKS | Need.JOIN | Need.MOMENTS | Need.UNLINKED | Need.MODEL
_ON_SHARES = Need.LINKS | Need.JOIN | Need.CIRCUIT | Need.UNLINKED | Need.MODEL
_BLOCKS = Need.BLOCKS | Need.JOIN | Need.MOMENTS | Need.MODEL

# fmt: off
SCORING = Method(
    name="scoring", title="Scoring",
    meaning="Rows of {lead}'s were scored, and it got each one's score.",
    needs=Need.SCORES | Need.OBLIVIOUS, tasks=_ANY_TASK, engines=(), spends=Spends.GUARANTEE,
    flexible=False, by_default=False, cautions=(),
)
"""What a run that scores rows calls itself, where a training run names its method."""

EVALUATION = Method(
    name="evaluation", title="Evaluation",
    meaning="The models were measured on held-out rows of {lead}'s, and no row's score was opened.",
    needs=Need.SCORES | Need.OBLIVIOUS, tasks=_ANY_TASK, engines=(SHARES, OBLIVIOUS),
    spends=Spends.GUARANTEE, flexible=False, by_default=False, cautions=(cautions.EVALUATION,),
)
"""What a run calls itself that measures the models on shares."""

BASELINE = Method(
    name="baseline", title="{lead}'s current score",
    meaning="The score that {lead} uses today, put on the label's scale with the training rows.",
    needs=Need.NOTHING, tasks=("binary", "regression"), engines=(), spends=Spends.NOTHING,
    flexible=False, by_default=False, cautions=(),
)
"""Scored whenever the study names a ``baseline`` column, so nobody asks for it."""

LOCAL = register(Method(
    name="local", title="{lead} alone",
    meaning="The linear learner on {lead}'s own columns.",
    needs=Need.NOTHING, tasks=_ANY_TASK, engines=(), spends=Spends.NOTHING,
    flexible=False, by_default=True, cautions=(),
))
LOCAL_TREES = register(Method(
    name="local-trees", title="{lead} alone, with trees",
    meaning="Gradient boosting on {lead}'s own columns: what it can do with no partner.",
    needs=Need.NOTHING, tasks=_ANY_TASK, engines=(), spends=Spends.NOTHING,
    flexible=True, by_default=True, cautions=(),
))
register(Method(
    name="ideal", title="A perfect join",
    meaning="What the columns are worth if everyone is matched without error and without privacy.",
    needs=Need.TRUTH, tasks=_ANY_TASK, engines=(), spends=Spends.NOTHING,
    flexible=False, by_default=True, cautions=(),
))
register(Method(
    name="ideal-trees", title="A perfect join, with trees",
    meaning="Gradient boosting on everyone's columns, matched without error and without privacy.",
    needs=Need.TRUTH, tasks=_ANY_TASK, engines=(), spends=Spends.NOTHING,
    flexible=True, by_default=True, cautions=(),
))
LINKED = register(Method(
    name="linked", title="Private linkage",
    meaning="People are matched on scrambled identifiers, and the model is learned from totals "
    "over a joined table that nobody sees.",
    needs=_LINKED | Need.OBLIVIOUS,
    tasks=_ANY_TASK, engines=(*ENGINES, OBLIVIOUS), spends=Spends.GUARANTEE,
    flexible=False, by_default=True, cautions=(),
))
LINKED_TREES = register(Method(
    name="linked-trees", title="Private linkage, with trees",
    meaning="Gradient boosting that starts from {lead}'s own trees, and goes on over a joined "
    "table that nobody sees.",
    needs=_ON_SHARES | Need.OBLIVIOUS, tasks=_ANY_TASK, engines=(SHARES, OBLIVIOUS, CLEAR),
    spends=Spends.GUARANTEE, flexible=True, by_default=True, cautions=(cautions.TREES,),
))
LINKED_LOGISTIC = register(Method(
    name="linked-logistic", title="Private linkage, with standard errors",
    meaning="Logistic regression (least squares for a number) on a joined table that nobody sees.",
    needs=_ON_SHARES, tasks=("binary", "regression"), engines=(SHARES, CLEAR),
    spends=Spends.GUARANTEE, flexible=False, by_default=False, cautions=(),
))
DP_LINKED = register(Method(
    name="dp-linked", title="Private linkage with noise",
    meaning="As linked, but the parties add noise to the totals (differential privacy).",
    needs=Need.LINKS | Need.JOIN | Need.NOISY_MOMENTS | Need.PUBLIC_BOUNDS | Need.MODEL,
    tasks=("binary", "regression"), engines=ENGINES, spends=Spends.EPSILON,
    flexible=False, by_default=True, cautions=(cautions.LINKED_NOISE,),
))
LINKED_LABELS = register(Method(
    name="linked-labels", title="Private linkage by class",
    meaning="As linked, but people are matched only within each class.",
    needs=_LINKED | Need.CLASSES, tasks=("binary",), engines=ENGINES, spends=Spends.GUARANTEE,
    flexible=False, by_default=False, cautions=(cautions.CLASSES,),
))
RADOS = register(Method(
    name="rados", title="Group sums",
    meaning="Nobody is matched in training. The model is learned from sums over groups of people.",
    needs=_BLOCKS | Need.OWN_MOMENTS, tasks=("binary",), engines=ENGINES, spends=Spends.GUARANTEE,
    flexible=False, by_default=True, cautions=(cautions.GROUPS,),
))
RADOS_TREES = register(Method(
    name="rados-trees", title="Each party's own trees",
    meaning="Nobody is matched in training. Each party learns on its own rows, and sums over "
    "groups of people say how to add the parts up.",
    needs=Need.BAGS | Need.MODEL | Need.OBLIVIOUS, tasks=_ANY_TASK, engines=(),
    spends=Spends.GUARANTEE, flexible=True, by_default=True, cautions=(cautions.BAGS,),
))
DP_RADOS = register(Method(
    name="dp-rados", title="Group sums with noise",
    meaning="Nobody is matched in training, and each party adds noise to all that it sends "
    "(differential privacy).",
    needs=Need.PUBLIC_BOUNDS | Need.NOISY_SUMS | Need.MODEL, tasks=("binary",), engines=(),
    spends=Spends.EPSILON, flexible=False, by_default=True, cautions=(cautions.NOISE,),
))
DRL = register(Method(
    name="drl", title="Group sums, DRL",
    meaning="A published learner on sums over groups, kept for comparison.",
    needs=_BLOCKS | Need.RADOS, tasks=("binary",), engines=ENGINES, spends=Spends.GUARANTEE,
    flexible=False, by_default=False, cautions=(cautions.GROUPS,),
))
RADOBOOST = register(Method(
    name="radoboost", title="Group sums, RadoBoost",
    meaning="A published boosting method on sums over groups, kept for comparison.",
    needs=Need.BLOCKS | Need.RADOS | Need.OPEN_RADOS | Need.MODEL, tasks=("binary",),
    engines=ENGINES, spends=Spends.GUARANTEE, flexible=False, by_default=False,
    cautions=(cautions.GROUPS,),
))
# fmt: on

BUILT_IN = frozenset(_methods)
