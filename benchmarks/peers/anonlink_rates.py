"""Time clkhash and anonlink. It runs in their environment, for ``benchmarks.linkage_speed``."""

import csv
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from anonlink.similarities import dice_coefficient_accelerated
from bitarray import bitarray
from clkhash.clk import generate_clk_from_csv
from clkhash.schema import from_json_dict

BITS = 1024


def schema(columns, bits_per_column):
    def feature(column):
        positional = column in ("date_of_birth", "postcode")
        return {
            "identifier": column,
            "format": {"type": "string", "encoding": "utf-8"},
            "hashing": {
                "comparison": {"type": "ngram", "n": 2 - positional, "positional": positional},
                "strategy": {"bitsPerFeature": bits_per_column},
            },
        }

    config = {"l": BITS, "kdf": {"type": "HKDF", "hash": "SHA256", "keySize": 64}}
    return from_json_dict(
        {"version": 3, "clkConfig": config, "features": list(map(feature, columns))}
    )


def encode(path, bits_per_column):
    with path.open() as stream:
        spec = schema(next(csv.reader(stream)), bits_per_column)
        stream.seek(0)
        start = time.perf_counter()
        generate_clk_from_csv(stream, "secret", spec, validate=False, progress_bar=False)
        return time.perf_counter() - start


def filters(path):
    data, found = path.read_bytes(), []
    for start in range(0, len(data), BITS // 8):
        found.append(bitarray())
        found[-1].frombytes(data[start : start + BITS // 8])
    return found


def compare(left, right):
    """At a high threshold, which spares anonlink most of its sorting, on a thread for each core."""
    cores = len(os.sched_getaffinity(0))
    parts = [(left[core::cores], right) for core in range(cores)]
    start = time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(lambda part: dice_coefficient_accelerated(part, 0.7, k=6), parts))
    return time.perf_counter() - start


if __name__ == "__main__":
    folder, bits, repeats = Path(sys.argv[1]), int(sys.argv[2]), range(int(sys.argv[3]))
    pair = filters(folder / "a.bin"), filters(folder / "b.bin")
    seconds = {
        "encode": min(encode(folder / "people.csv", bits) for _ in repeats),
        "compare": min(compare(*pair) for _ in repeats),
    }
    print(json.dumps(seconds))
