"""Small tables that are treated as large ones."""

from contextlib import contextmanager

import pytest

from fedvrl import machine, workers
from fedvrl.tables.io import sheet


@contextmanager
def in_batches(sample=400, batch=150, *, on_disk=True, processes=False):
    """A partner of more than ``sample`` rows comes in batches, which by default are all spooled."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sheet, "_SAMPLE_ROWS", sample)
        patch.setattr(sheet, "_BATCH_ROWS", batch)
        if on_disk:
            patch.setattr(machine, "_IN_SPOOLS", 2**62)
        if not processes:
            patch.setattr(workers, "_MEMORY_A_WORKER", 2**62)
        yield
