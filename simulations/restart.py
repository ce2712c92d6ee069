"""A simulation keeps a very large partner's slow stages on disk, in case it is stopped.

It has no secret, so they are encrypted under a key that follows from the partner's files: only
somebody who has those can read what a stopped run leaves.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clients.hosting.models import checkpoint_folder
from fedvrl import progress
from fedvrl.linkage.loading import load_party
from fedvrl.serving.checkpoint import KeptKeys, remove_checkpoint, restored
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.io.reading import bytes_of

_WORTH_KEEPING = 10**9  # bytes of a partner's files, which take about a minute to load


@contextmanager
def restartable(
    study: Study, out: Path | None, *, need_label: bool = True
) -> Iterator[tuple[dict[str, Table], dict[str, KeptKeys | None]]]:
    """Each party's table, and what keeps its match keys. With no ``out``, nothing is kept."""
    large = [n for n in study.names[1:] if bytes_of(study.party(n).data) >= _WORTH_KEEPING]
    folders = {name: checkpoint_folder(out, name) for name in large} if out else {}
    tables, keys = dict[str, Table](), dict[str, KeptKeys | None]()
    try:
        with progress.step("Reading the tables"):
            for name in study.names:
                if at := folders.get(name):
                    tables[name], _, keys[name] = restored(study, name, at, need_label=need_label)
                else:
                    tables[name] = load_party(study, name, need_label=need_label)
        yield tables, keys
    except Exception:  # bad input or a full disk, which starting again would not mend
        _remove(folders.values())
        raise
    _remove(folders.values())


def _remove(folders: Iterable[Path]) -> None:
    for folder in folders:
        remove_checkpoint(folder)
        with suppress(OSError):
            folder.parent.rmdir()
