"""Score pairs with Splink. It runs in Splink's environment, for ``benchmarks.linkage_plaintext``.

The model is the one that Splink's tutorial builds: its library's comparisons with term
frequencies, u from random pairs, and m by expectation maximisation. It never sees the truth.
"""

import json
import sys
from itertools import combinations
from pathlib import Path

import pandas as pd
import splink.comparison_library as cl
from splink import DuckDBAPI, Linker, SettingsCreator, block_on

VARIED = 50  # distinct values, for a column to block on


def comparison(column, kind):
    if kind == "name":
        return cl.NameComparison(column)
    if kind in ("date", "code", "phone"):
        made = cl.DamerauLevenshteinAtThresholds(column, [1, 2])
    else:
        made = cl.JaroWinklerAtThresholds(column, [0.92, 0.8])
    return made.configure(term_frequency_adjustments=True)


def loose(columns):
    """Blocks on the ends of two columns, for pairs that have a typo in every one."""
    return [
        block_on(*(f"{end}({column}, 2)" for column in two))
        for two in combinations(columns[:4], 2)
        for end in ("left", "right")
    ]


def for_columns(files, kinds):
    varied = [column for column in kinds if files[0][column].nunique() > VARIED]
    sure = [block_on(*three) for three in combinations(varied[:6], 3)]
    return [comparison(*item) for item in kinds.items()], varied, sure


def for_free_text(files, column):
    """Splink has none for it, so: shared words, shared words with a digit, and spelling."""
    for file in files:
        bare = file[column].str.replace(r"[^\w\s]", "", regex=True).str.split()
        file["first_word"] = bare.str[0]
        file["words"] = bare
        file["numbered"] = [[w for w in words if not w.isalpha()] for words in bare]
    comparisons = [
        cl.ArrayIntersectAtSizes("words", [6, 5, 4, 3, 2]),
        cl.JaroWinklerAtThresholds(column, [0.95, 0.9, 0.85, 0.8]),
    ]
    if any(map(len, files[0]["numbered"])):
        comparisons.append(cl.ArrayIntersectAtSizes("numbered", [2, 1]))
    return comparisons, ["first_word"], None


if __name__ == "__main__":
    folder, kinds = Path(sys.argv[1]), json.loads(sys.argv[2])
    files = [
        pd.read_csv(folder / f"{name}.csv", dtype=object, keep_default_na=False, na_values=[""])
        for name in "ab"
    ]
    files = [file.reset_index(names="unique_id") for file in files]
    model = for_columns(files, kinds) if len(kinds) > 1 else for_free_text(files, *kinds)
    comparisons, blocks, sure = model
    settings = SettingsCreator(
        link_type="link_only",
        comparisons=comparisons,
        blocking_rules_to_generate_predictions=[*map(block_on, blocks), *loose(blocks)],
        probability_two_random_records_match=1 / len(files[0]),
    )
    database = DuckDBAPI()
    tables = [
        database.register(f, dataset_display_name=n) for f, n in zip(files, "ab", strict=True)
    ]
    linker = Linker(tables, settings, log_level="ERROR")
    if sure:
        linker.training.estimate_probability_two_random_records_match(sure, recall=0.7)
    linker.training.estimate_u_using_random_sampling(max_pairs=1e6, seed=0)
    for column in blocks[:4]:
        linker.training.estimate_parameters_using_expectation_maximisation(block_on(column))
    pairs = linker.inference.predict(threshold_match_weight=-12).as_pandas_dataframe()
    print(json.dumps(pairs[["unique_id_l", "unique_id_r", "match_weight"]].to_numpy().tolist()))
