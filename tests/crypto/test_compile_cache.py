import numba
import pytest

from fedvrl.crypto import cores


def twice(x):
    return 2 * x


@pytest.mark.parametrize(("files", "kept"), [("*.nbi", 0), ("*.nbc", 0), ("*.nb?", 40)])
def test_a_cache_that_is_emptied_or_cut_short_is_made_again(monkeypatch, tmp_path, files, kept):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    afresh = cores._dispatcher.__wrapped__
    assert afresh(twice)(2) == 4
    damaged = list(tmp_path.rglob(files))
    for path in damaged:
        path.write_bytes(path.read_bytes()[:kept])
    assert damaged and afresh(twice)(3) == 6
    mended = afresh(twice)
    assert mended(4) == 8 and mended.stats.cache_hits
