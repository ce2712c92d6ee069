"""Follows a page as its reader would: it runs every sh and python block, in order.

A toml block headed ``# FILE.toml`` sets its keys in that file. A block headed ``# at the ROLE``
runs in that role's own folder, and a table headed "Send" copies files between those. The nodes
under one heading run side by side. What cannot run as it stands is covered thus:

- Other machines, and fixed ports, become free ports on loopback.
- To save time, a study grows few trees, and a simulation that names no engine gets ``clear``.
- A line for ``make`` or Flower's programs must be one that another test takes from the page: see
  programs.py. CI itself runs ``make test``.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import chdir, suppress
from pathlib import Path

import httpx
import tomli_w

from tests.deployment.stage import eventually, free_ports
from tests.docs.programs import is_taken

FEW_TREES = {"trees": {"count": 3, "depth": 2}}
_BLOCK = re.compile(r"```(sh|python|toml)\n(?:# (at the \w+|\S+\.toml)\n)?(.*?)```", re.DOTALL)
_SENT = re.compile(r"(?m)^\| `(\S+)` \| (\w+) \| ([\w, ]+) \|$")


def _merged(old, new):
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return new


class Reader:
    """``names`` are the variables of the page's Python. Its folders are under the current one."""

    def __init__(self, cli, names, roles=()):
        self.cli, self.names, self.roles = cli, names, roles
        self.fingerprints, self.running = {}, []
        self.port, self.api = free_ports(2)

    def follow(self, page):
        for section in re.split(r"(?m)^## ", page.read_text("utf-8")):
            try:
                self._follow_section(section)
            finally:
                while self.running:
                    process = self.running.pop()
                    process.kill()
                    process.wait()

    def _follow_section(self, section):
        nodes, clients = [], []
        for language, note, text in _BLOCK.findall(section):
            folder, text = Path(note.removeprefix("at the ")), self._on_loopback(text)
            if language == "toml":
                self._set_keys(note, tomllib.loads(text))
            elif language == "python" and "run_party(" in text:
                nodes.append((folder, ["-c", text]))
            elif language == "python" and nodes:
                clients.append((folder, text))
            elif language == "python":
                exec(text, self.names)
            else:
                for words in (shlex.split(line, comments=True) for line in text.splitlines()):
                    if words[1] in ("party", "coordinator"):
                        nodes.append((folder, ["-m", *words]))
                    else:
                        self._run(folder, words)
        if nodes:
            self._run_nodes(nodes, clients)
        for file, sender, receivers in _SENT.findall(section):
            for receiver in receivers.split(", "):
                shutil.copy(Path(sender, file), receiver)

    def _on_loopback(self, text):
        text = re.sub(r"--host \w+\.example", "--host 127.0.0.1", text)
        text = re.sub(r"\w+\.example|0\.0\.0\.0:9443", f"127.0.0.1:{self.port}", text)
        text = re.sub(r"(?m)^fedvrl coordinator .*", rf"\g<0> --listen 127.0.0.1:{self.port}", text)
        for peer, fingerprint in self.fingerprints.items():
            text = text.replace(f'{peer} = "SHA256:..."', f'{peer} = "{fingerprint}"')
        return text.replace(":8080", f":{self.api}")

    def _set_keys(self, name, keys):
        if not name:  # only an illustration
            return
        keys |= FEW_TREES if name == "study.toml" else {}
        owner = name.partition(".")[0]
        for folder in [owner] if owner in self.roles else self.roles or ["."]:
            file = Path(folder, name)
            old = tomllib.loads(file.read_text()) if file.exists() else {}
            file.write_text(tomli_w.dumps(_merged(old, keys)))

    def _run(self, folder, words):
        if words[0] == "fedvrl":
            cheaper = words[1] in ("compare", "train") and "--engine" not in words
            if cheaper:
                self._set_keys("study.toml", {})
            with chdir(folder):
                ran = self.cli(*words[1:], *["--engine", "clear"] * cheaper)
            assert ran.status == 0, f"{words}: {ran.err}"
            self.fingerprints.update(re.findall(r'(?m)^ *(\w+) = "(SHA256:\S+)"$', ran.out))
        elif words not in (["make", "test"], [".", ".venv/bin/activate"]):
            assert is_taken(words), f"no test runs {words}"

    def _run_nodes(self, nodes, clients):
        """With no ``clients`` the run ends by itself, so its first node can save a start-up."""
        for folder, arguments in nodes if clients else nodes[1:]:
            self.running.append(subprocess.Popen([sys.executable, *arguments], cwd=folder))
        if not clients:
            folder, arguments = nodes[0]
            self._run(folder, [*arguments[1:], "--wait", "120"])
            assert [process.wait(120) for process in self.running] == [0] * len(self.running)
        for folder, text in clients:
            eventually(self._is_serving)
            with chdir(folder):
                exec(text, self.names)

    def _is_serving(self):
        assert all(process.poll() is None for process in self.running)
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{self.api}/health").status_code == 200
