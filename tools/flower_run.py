"""``flwr run APP --stream``, on a SuperLink of its own: python -m tools.flower_run APP [OPTION ...]

Left to itself, ``flwr run`` reports usage, exits with 0 after a failure, and leaves a SuperLink
running that keeps its first folder and environment for all later runs.
"""

import importlib.util
import os
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
import psutil

from fedvrl.cluster import INSTALL_RAY
from fedvrl.offline import inside_ray_home
from fedvrl.resources import unwinding_on_sigterm

_GRACE_SECONDS = 5


@contextmanager
def superlink() -> Iterator[None]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = os.environ["FLWR_LOCAL_SUPERLINK_HTTP_API_PORT"] = str(probe.getsockname()[1])
    process = psutil.Popen(
        ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1", "--port", port],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        while not answers(port):
            if process.poll() is not None:
                sys.exit(f"Flower's SuperLink did not start: it exited with {process.returncode}.")
            time.sleep(0.2)
        yield
    finally:
        end_with_descendants(process)


def end_with_descendants(process: psutil.Process) -> None:
    """Flower starts the simulation in a session of its own, which outlives the SuperLink."""
    left = [process]
    with suppress(psutil.NoSuchProcess):
        left += process.children(recursive=True)
    for end in psutil.Process.terminate, psutil.Process.kill:
        for each in left:
            with suppress(psutil.NoSuchProcess):
                end(each)
        left = psutil.wait_procs(left, _GRACE_SECONDS)[1]


def answers(port: str) -> bool:
    with suppress(httpx.HTTPError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    return False


def main() -> None:
    if importlib.util.find_spec("ray") is None:
        sys.exit(f"flwr run needs Flower's extra for simulations. {INSTALL_RAY}.")
    # Flower starts its helper programs by name.
    os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    os.environ |= {"PYTHONUNBUFFERED": "1", "no_proxy": "*"}
    options = [word.replace("='~/", f"='{os.environ['HOME']}/") for word in sys.argv[1:]]
    command, wrote = ["flwr", "run", *options, "--stream"], False
    with (
        unwinding_on_sigterm(),
        inside_ray_home(),
        superlink(),
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run,
    ):
        try:
            for line in run.stdout or ():
                print(line, end="", flush=True)
                wrote |= line.startswith("Wrote ")
        finally:
            run.terminate()
    sys.exit(0 if wrote else "The run failed, and wrote no results.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Stopped before the run had finished.")
