"""Every speed benchmark in turn, each in a fresh process: python -m benchmarks [NAME ...]

The peers are installed on first use, each in an environment of its own under .peers/.
"""

import os
import platform
import subprocess
import sys
import time

SPEED = (
    "paillier",
    "encrypted_peers",
    "shares",
    "blind_solve",
    "logistic",
    "two_party",
    "as_of",
    "trees_speed",
    "linkage_speed",
    "linkage_scale",
    "scale",
    "large_partner",
    "ray_workers",
    "one_applicant",
    "deployment",
    "serving",
)


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    print(f"{platform.machine()}, {cores} cores, Python {platform.python_version()}", flush=True)
    failed = []
    for name in sys.argv[1:] or SPEED:
        print(f"\n## {name}", flush=True)
        began = time.perf_counter()
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
            failed.append(name)
        print(f"({time.perf_counter() - began:.0f} s)", flush=True)
    if failed:
        sys.exit(f"Did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()
