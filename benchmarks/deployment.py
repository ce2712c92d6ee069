"""What real nodes add to linked training: python -m benchmarks.deployment

For the largest rehearsal: --rows 1000000 --engine shares --deployed-only
"""

import argparse
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.numeric_study import write_study
from fedvrl.report.words import byte_size
from fedvrl.study import Study
from simulations.runtimes.rehearsal import rehearse
from simulations.training import train_into

TARGET_SECONDS = 45
OVERLAP = 0.8
TYPOS = 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000, help="at each of two parties")
    parser.add_argument("--columns", type=int, default=12, help="at each of two parties")
    parser.add_argument("--engine", choices=["paillier", "shares"], default="paillier")
    parser.add_argument("--deployed-only", action="store_true", help="skip the in-process run")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        study_file = write_study(Path(scratch), options.rows, options.columns, OVERLAP, TYPOS)
        began = time.perf_counter()  # the rehearsal goes first, so it pays for any cold start
        deployed = rehearse(study_file, "linked", options.engine).methods["linked"]
        whole = time.perf_counter() - began
        messages = Counter[tuple[int, str, str]]()
        for entry in deployed.transcript:
            messages[entry.round, entry.sender, entry.receiver] += entry.bytes
        print(
            f"{options.rows:,} rows and {options.columns} columns a party, on {options.engine}\n"
            f"  links            {(deployed.linkage or {})['links']:,}\n"
            f"  traffic          {byte_size(deployed.bytes)} in {deployed.rounds} rounds; "
            f"the largest message has {byte_size(max(messages.values()))}\n"
            f"  whole rehearsal  {whole:.1f} s, with starting the nodes and reading the files\n"
            f"  deployed         {deployed.seconds:.1f} s, from when the nodes are connected",
            flush=True,
        )
        if options.deployed_only:
            return
        alone = train_into(Study.load(study_file), "linked", options.engine, Path(scratch, "model"))
    print(
        f"  in process       {alone.seconds:.1f} s\n"
        f"  deployment adds  {deployed.seconds - alone.seconds:+.1f} s "
        f"(target: at most {TARGET_SECONDS} s), a ratio of {deployed.seconds / alone.seconds:.2f}"
    )


if __name__ == "__main__":
    main()
