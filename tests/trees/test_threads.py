"""OpenMP and BLAS run on one thread while trees are fitted, and as the user set them otherwise."""

import threading
import warnings

import joblib
import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

from fedvrl.crypto.cores import without_native_threads
from fedvrl.learning.trees.cross_validation import CodedColumn, Examples, cross_validated


def threads(api):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == api}


@pytest.mark.parametrize("cores", [1, 4])
def test_every_fit_has_one_native_thread_and_the_users_settings_come_back(monkeypatch, cores):
    monkeypatch.setattr(joblib, "cpu_count", lambda: cores)
    seen = []
    for kind in HistGradientBoostingClassifier, LogisticRegression:

        def watched(model, *data, fit=kind.fit):
            seen.append((type(model), threading.get_ident(), threads("openmp") | threads("blas")))
            return fit(model, *data)

        monkeypatch.setattr(kind, "fit", watched)
    codes = np.random.default_rng(0).integers(0, 9, (200, 2))
    examples = Examples(
        codes, [CodedColumn(9, 9)] * 2, codes[:, 0] // 5, 2, None, np.arange(200), "log_loss"
    )
    filters = list(warnings.filters)
    with threadpool_limits(3):
        cross_validated(examples, 0)
        assert threads("openmp") == threads("blas") == {3}
    kinds, callers, counts = zip(*seen, strict=True)
    assert set(kinds) == {HistGradientBoostingClassifier, LogisticRegression}
    assert set.union(*counts) == {1}
    assert (len(set(callers)) > 1) == (cores > 1)
    assert warnings.filters == filters


def test_of_two_overlapping_blocks_the_last_restores_blas():
    first, second = without_native_threads(), without_native_threads()
    with threadpool_limits(3):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        during = threads("blas")
        second.__exit__(None, None, None)
        assert (during, threads("blas")) == ({1}, {3})
