"""Starting quickly: fedvrl's own modules are imported only when they are used."""

import atexit
import gc
import hashlib
import importlib
import importlib.util
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from fedvrl.errors import InputError

ROLES = ("clients", "strategies", "simulations")

_OBJECTS_A_COLLECTION = 50_000  # at Python's 700, a sixth of a short command goes on collecting


class ShadowedPackage(InputError, ImportError):
    """A file of the user's has the name of one of fedvrl's packages."""


def collect_garbage_seldom() -> None:
    """And not at exit. It is for a process that only fedvrl uses, before its heavy imports."""
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)


def exports(package: str, homes: Mapping[str, str]) -> Callable[[str], object]:
    """A module ``__getattr__`` that finds each name in the module that ``homes`` gives."""

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        top, second, *_ = homes[name].split(".")
        plays_every_role = top == "simulations" and second != "data"
        require_unshadowed(*(ROLES if plays_every_role else [top]))
        return getattr(importlib.import_module(homes[name]), name)

    return find


def require_unshadowed(*packages: str) -> None:
    """Flower projects often have a ``clients.py``. It is found here without being run."""
    for package in packages:
        spec = importlib.util.find_spec(package)
        found = Path(spec.origin) if spec and spec.origin else None
        if found and not found.samefile(Path(__file__).parents[1] / package / "__init__.py"):
            yours = found.parent if found.stem == "__init__" else found
            raise ShadowedPackage(
                f'{yours} hides the package "{package}" that fedvrl installs. Rename it (to '
                f"my_{yours.name}, say), or run this from another folder."
            ) from None


@cache
def load_all(package: str) -> None:
    """Import each module of a package whose modules register what they define."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


@cache
def source_hash() -> str:
    """Of all the packages' source: a clone can change while its version does not."""
    root, source = Path(__file__).parents[1], hashlib.sha256()
    for package in "fedvrl", *ROLES:
        for path in sorted((root / package).rglob("*.py")):
            source.update(path.read_bytes())
    return source.hexdigest()[:8]
