"""The names of the methods and engines."""

from collections.abc import Iterable, Sequence

from fedvrl.errors import InputError, did_you_mean

BASELINES = ("local", "local-trees", "ideal")
LINKED = ("linked", "linked-labels")
LINKAGE_FREE = ("rados", "dp-rados", "drl", "radoboost")
FEDERATED = LINKED + LINKAGE_FREE
METHODS = BASELINES + FEDERATED
COMPARED_BY_DEFAULT = (*BASELINES, "linked", "rados", "dp-rados")

SCORING = "scoring"
"""What a run that scores rows calls itself, where a training run names its method."""

ENGINES = ("paillier", "shares", "clear")


def choose(name: str, known: Sequence[str], what: str) -> str:
    """``name`` if it is among ``known``; else an error that lists them."""
    if name not in known:
        raise InputError(
            f'There is no {what} "{name}" here.{did_you_mean(name, known)} '
            f"Choose from: {', '.join(known)}."
        )
    return name


def choose_methods(names: str | Iterable[str], known: Sequence[str] = METHODS) -> tuple[str, ...]:
    """The methods in a list or in comma-separated text, once each, in the order of ``known``."""
    given = names.split(",") if isinstance(names, str) else names
    chosen = {choose(name.strip(), known, "method") for name in given if name.strip()}
    if not chosen:
        raise InputError(f"No method was named. Choose from: {', '.join(known)}.")
    return tuple(name for name in known if name in chosen)
