"""How long the reproduction of Nock et al. (2021) takes: its slowest domain, and the whole table.

python -m benchmarks.linkage_impact [--domains a,b]
"""

import argparse
import time
from collections.abc import Sequence

from fedvrl.crypto.cores import core_count
from simulations.papers.linkage_impact.reproduction import reproduce

SLOWEST = "magic"


def timed(
    title: str, domains: Sequence[str] | None, noise: Sequence[float] | None, target: int
) -> None:
    began, used = time.perf_counter(), time.process_time()
    rows = reproduce(domains=domains, noise=noise).rows
    wall, cpu = time.perf_counter() - began, time.process_time() - used
    print(f"{title} ({len(rows)} rows): {wall:.0f} s, {cpu:.0f} s of CPU; target under {target} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--domains", help="a smaller try: only these, with commas between")
    named = parser.parse_args().domains
    domains = named.split(",") if named else None
    one = domains[0] if domains else SLOWEST
    print(f"{core_count()} cores")
    timed(f"{one} at p = 0.3", [one], [0.3], 120)
    timed("The table", domains, None, 3600)


if __name__ == "__main__":
    main()
