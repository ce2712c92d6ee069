"""Runs the commands of a deployment guide as they stand, on hosts made of namespaces.

Each role gets its own network namespace, and a mount namespace in which the other roles'
folders do not exist. Each party has one link, to the host, and nothing reaches the
machine's own network. Needs Linux, unshare, nsenter and ip.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from fedvrl import Results

GUIDES = Path(__file__).parents[2] / "docs/guides"
TWO_PARTIES = "--two-parties" in sys.argv
PAGE = GUIDES / ("two-parties.md" if TWO_PARTIES else "deployment.md")
ROLES = ("bank", "insurer") if TWO_PARTIES else ("coordinator", "bank", "insurer")
HOST = ROLES[0]
LINKS = {"bank": "192.0.2", "insurer": "198.51.100"}  # ranges reserved for documentation
LINKS.pop(HOST, None)


class Machine:
    def __init__(self, role, root):
        self.role, self.folder, self.root = role, root / role, root
        hosts = root / f"{role}.hosts"
        hosts.write_text(f"127.0.0.1 localhost\n{LINKS.get(role, '127.0.0')}.1 {HOST}.example\n")
        set_up = (
            f"ip link set lo up && mount --bind {hosts} /etc/hosts && "
            f"mount --bind {self.folder} {root} && echo ready && exec sleep infinity"
        )
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", set_up], stdout=subprocess.PIPE, text=True
        )
        assert self.holder.stdout.readline() == "ready\n"

    def start(self, code, language="sh"):
        inside = ["nsenter", f"--target={self.holder.pid}", "--net", "--mount"]
        run = ["python" if language == "python" else "sh", "-c", code]
        command = [*inside, "sh", "-c", f'cd {self.root} && exec "$@"', "sh", *run]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def run(self, code):
        process = self.start(code)
        said = process.communicate()[0]
        assert process.returncode == 0, said
        return said


def wire(machines):
    hub = machines[HOST]
    for party, network in LINKS.items():
        hub.run(
            f"ip link add name {party} type veth peer name up0 netns {machines[party].holder.pid}"
            f" && ip address add {network}.1/24 dev {party} && ip link set dev {party} up"
        )
        machines[party].run(f"ip address add {network}.2/24 dev up0 && ip link set dev up0 up")


def write_tables(root, share, noise):
    from simulations.data.demo import demo_study

    tables = {name: party.data for name, party in demo_study().parties.items()}
    if noise:
        own = tables["insurer"].columns.difference(tables["bank"].columns)
        tables["insurer"][own] = (
            tables["insurer"][own].sample(frac=1, random_state=0).set_axis(tables["insurer"].index)
        )
    people = tables["bank"]["entity"].drop_duplicates().sample(frac=share, random_state=0)
    for name, table in tables.items():
        kept = table[table["entity"].isin(people) | ~table["entity"].isin(tables["bank"]["entity"])]
        kept.drop(columns="entity").to_csv(root / name / f"{name}.csv", index=False)
        if name == "bank":
            applicants = kept.drop(columns=["entity", "default"]).head(100)
            applicants.to_csv(root / "bank/applicants.csv", index=False)


def follow(step, machines, fingerprints):
    """Write the step's files, run its commands side by side, then act on its table."""
    started = {}
    for language, note, text in re.findall(r"```(\w+)\n# (.+)\n((?:.*\n)*?)```", step):
        if language != "toml":
            role = note.removeprefix("at the ")
            started[role] = text, machines[role].start(text, language)
            continue
        for peer, fingerprint in fingerprints.items():
            text = text.replace(f'{peer} = "SHA256:..."', f'{peer} = "{fingerprint}"')
        for role in ROLES if note == "study.toml" else [note.split(".")[0]]:
            (machines[role].folder / note).write_text(text)
    for role, (text, process) in started.items():
        said = process.communicate(timeout=1800)[0]
        print(f"--- {role}: {text}{said}", flush=True)
        assert process.returncode == 0, f"{role} exited with {process.returncode}"
        fingerprints.update(re.findall(r'^(\w+) = "(SHA256:\w+)"$', said, re.MULTILINE))
    for file, role, rest in re.findall(r"^\| `(.+?)` \| (\w+) \| (.+) \|$", step, re.MULTILINE):
        source = machines[role].folder / file
        assert source.is_file(), f"the {role} has no {file}"
        for receiver in rest.split(", ") if "| From | To |" in step else ():
            shutil.copy(source, machines[receiver].folder)


def walk(share, noise):
    steps = PAGE.read_text().split("## Walk-through")[1].split("\n## ")[0].split("\n### ")[1:]
    with TemporaryDirectory() as scratch:
        root, fingerprints = Path(scratch), {}
        for role in ROLES:
            (root / role).mkdir()
        write_tables(root, share, noise)
        machines = {role: Machine(role, root) for role in ROLES}
        wire(machines)
        for step in steps:
            print(f"=== {step.splitlines()[0]}")
            follow(step, machines, fingerprints)
            if TWO_PARTIES and "prints the verdict" in step:
                verdict = Results.load(root / "bank/out").verdict
                assert verdict.answer == ("not worth it" if noise else "worth it"), verdict
        for role, machine in machines.items():
            files = machine.run("find . -type f").split()
            print(f"The {role} sees: {', '.join(sorted(files))}")
            for other in set(ROLES) - {role}:
                assert all(f.endswith((".pub", ".crt")) for f in files if other in f)
        scores = (root / "bank/out/scores.csv").read_text().splitlines()
        linked = sum(line.lower().endswith("true") for line in scores)
        assert len(scores) == 101 and linked > 50
        print(f"The walk-through works: the bank has 100 scores, {linked} of them linked.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1.0, help="of the bank's 5,000 rows")
    parser.add_argument("--two-parties", action="store_true", help="the guide with no third")
    parser.add_argument("--noise", action="store_true", help="shuffle the insurer's own columns")
    options = parser.parse_args()
    if os.getpid() == 1:
        return walk(options.share, options.noise)
    # As the first process of a new namespace, so that all it starts ends with it.
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    alone = ["unshare", *user, "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
    return os.execvpe(alone[0], [*alone, sys.executable, __file__, *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
