"""How a study's ``method`` finds its linker."""

from importlib.metadata import EntryPoint, entry_points

from fedvrl.errors import PublicInputError, did_you_mean
from fedvrl.linkage.linker import COSINE, KEYS, Linker

ENTRY_POINTS = "fedvrl.linkers"

_BUILT_IN = ("clk", "exact", KEYS, COSINE)
_registered: dict[str, Linker] = {}


def register_linker(name: str, linker: Linker) -> None:
    """Let studies in this process name ``linker`` as their ``method``."""
    if name in _BUILT_IN:
        raise ValueError(f'"{name}" is the name of a built-in linkage method')
    _registered[name] = linker


def find_linker(name: str) -> Linker:
    """A built-in linker, a registered one, or one that an installed package declares."""
    from fedvrl.linkage import clk, exact, match_keys  # numba is slow to import

    built_in = {
        "clk": clk.BloomLinker(),
        "exact": exact.ExactLinker(),
        KEYS: match_keys.KeyLinker(),
    }
    if found := (_registered | built_in).get(name):
        return found
    installed = entry_points(group=ENTRY_POINTS)
    if name in installed.names:
        return _load(installed[name])
    known = [*_BUILT_IN, *_registered, *sorted(installed.names)]
    raise PublicInputError(
        f'method under [linkage] is "{name}", which is not installed.{did_you_mean(name, known)} '
        f"Choose from: {', '.join(known)}."
    )


def _load(entry: EntryPoint) -> Linker:
    broken = PublicInputError(
        f'The linkage method "{entry.name}" is declared as {entry.value}, which cannot be loaded '
        "as a subclass of fedvrl.linkage.Linker. Mend or reinstall the package that declares it."
    )
    try:
        linker = entry.load()()
    except (ImportError, AttributeError, TypeError) as error:
        raise broken from error
    if not isinstance(linker, Linker):
        raise broken
    return linker
