"""What the rest of the code asks of a linker, in place of comparing its name."""

import pandas as pd
import pytest

from fedvrl.errors import InputError
from fedvrl.linkage import Linker, register_linker
from fedvrl.linkage.cosine import CosineLinker
from fedvrl.linkage.linker import find_linker
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.plain import link_tables
from fedvrl.linkage.steps import check_study
from fedvrl.study import Study

BUILT_IN = ["clk", "exact", "keys", "cosine"]


def study_with(method):
    table = pd.DataFrame({"age": [20, 30, 40, 70], "code": list("abcd")})
    return Study(
        shared=["age"],
        linkage={"method": method, "identifiers": ["code"]},
        parties={"a": {"data": table}, "b": {"data": table[::-1]}},
    )


def test_every_built_in_method_is_a_linker_and_only_keys_serves_two_parties():
    linkers = {name: find_linker(name) for name in BUILT_IN}
    assert all(isinstance(linker, Linker) for linker in linkers.values())
    assert [name for name, linker in linkers.items() if linker.serves_two_parties] == ["keys"]


def test_a_linker_keeps_its_protocol_warning_and_refusals_under_another_name():
    register_linker("look-alike", CosineLinker())
    study = study_with("look-alike")
    tables = {name: load_party(study, name, need_label=False) for name in study.names}
    links = link_tables(tables, study, bytes(32))
    assert (links.rows["a"] + links.rows["b"]).tolist() == [3] * 4
    assert links.warnings == (CosineLinker.caution,)
    with pytest.raises(InputError) as refused:
        check_study(study, private=True)
    assert refused.value.code == "linker"
    check_study(study_with("clk"), private=True)
    with pytest.raises(InputError, match="shared columns, and there are none"):
        check_study(study.replace(shared=()))
