"""Runs a Dockerfile's steps with no Docker: each stage gets a folder, and this machine is its base image.

Steps that change the system (apt-get, useradd) are left out. `python -m tests.deploy.stages worker FOLDER`
compiles llama.cpp as the image does, which takes minutes.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from tests.support.processes import ROOT

OWN_PATHS = re.compile(r"(?<![\w/.])/(?=src|wheels|locks|models|opt/llamarelay|tmp/healthy)")


def read_stages():
    """Each stage's (keyword, rest) pairs by its name, after those of a stage that it starts from.

    Those before the first FROM are under None.
    """
    text = re.sub(r"^\s*#.*\n", "", (ROOT / "Dockerfile").read_text(), flags=re.MULTILINE)
    stages = {None: []}
    steps = stages[None]
    for line in filter(None, text.replace("\\\n", "").splitlines()):
        keyword, _, rest = line.partition(" ")
        if keyword == "FROM":
            base, _, name = rest.partition(" AS ")
            steps = stages[name] = list(stages.get(base, ()))
        else:
            steps.append((keyword, rest.strip()))
    return stages


@dataclass
class Image:
    root: Path
    env: dict = field(default_factory=dict)
    commands: dict = field(default_factory=dict)
    """ENTRYPOINT, CMD and HEALTHCHECK."""

    def inside(self, text):
        return OWN_PATHS.sub(f"{self.root}/", text)

    def declare(self, keyword, rest):
        if keyword == "ENV":
            base = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
            for name, _, value in (pair.partition("=") for pair in rest.split()):
                self.env[name] = Template(self.inside(value)).substitute(base)
        elif keyword in ("ENTRYPOINT", "CMD", "HEALTHCHECK"):
            self.commands[keyword] = json.loads(rest[rest.index("[") :])


def declared(name, root):
    """What a stage says about its containers, with nothing installed."""
    image = Image(root)
    for step in read_stages()[name]:
        image.declare(*step)
    (root / "tmp").mkdir(parents=True, exist_ok=True)
    return image


def build(name, folder, **arguments):
    stages, image = read_stages(), declared(name, folder / name)
    defaults = dict(rest.replace('"', "").split("=", 1) for _, rest in stages[None])
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **image.env}
    cwd = image.root
    for keyword, rest in stages[name]:
        if keyword == "ARG":
            for arg, _, value in (word.partition("=") for word in rest.split()):
                env[arg] = arguments.get(arg, value or defaults.get(arg, ""))
        elif keyword == "WORKDIR":
            cwd = Path(image.inside(rest))
            cwd.mkdir()
        elif keyword == "COPY":
            copy(rest.split(), cwd, folder)
        elif keyword == "RUN" and not rest.startswith("apt-get"):
            for stage, source, target in re.findall(r"--mount=from=(\S+),source=(\S+),target=(\S+)", rest):
                Path(image.inside(target)).unlink(missing_ok=True)
                Path(image.inside(target)).symlink_to(built(stage, folder) / source[1:])
            command = image.inside(re.sub(r"--mount=\S+", "", rest))
            subprocess.run(["sh", "-c", command], cwd=cwd, env=env, check=True)
    return image


def built(name, folder):
    if not (folder / name).exists():
        build(name, folder)
    return folder / name


def copy(words, cwd, folder):
    origin = built(words.pop(0).removeprefix("--from="), folder) if "--from=" in words[0] else context(folder)
    *sources, target = words
    for source in (origin / source.lstrip("/") for source in sources):
        if source.is_dir():
            shutil.copytree(source, cwd / target, dirs_exist_ok=True)
        else:
            shutil.copy(source, cwd / target)


def context(folder):
    """What .dockerignore lets through."""
    root = folder / "context"
    if not root.exists():
        allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
        for path in (path for pattern in allowed for path in ROOT.glob(pattern)):
            target = root / path.relative_to(ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, target, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(path, target)
    return root


if __name__ == "__main__":
    print(build(sys.argv[1], Path(sys.argv[2]).absolute()).root / "opt/llamarelay/bin/llamarelay")
