"""Real source trees and peers, fetched once into `.cache/bench` or $REPOFS_BENCH_DIR."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

_DEFAULT_CACHE = Path(__file__).resolve().parents[1] / ".cache" / "bench"
CACHE = Path(os.environ.get("REPOFS_BENCH_DIR", _DEFAULT_CACHE))
# Secrets are hidden at any depth, except in the folders that --fast is meant to bind.
POLICY = """\
version: 1
scratch: [tmp/]
documents:
  shared_workspace.md: {{max_tokens: 5000}}
everyone:
  hidden: {hidden}
roles:
  worker:
    read: ["**"]
    write: ["work-{{slot}}/"]
"""
HIDDEN = {
    "repofs.yaml": '[.env, "id_{rsa,ed25519}"]',
    "fast.yaml": '[/.env, "/id_{rsa,ed25519}"]',
}


def shell(script: str, folder: Path) -> str:
    command = ["bash", "-euo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def _cached(name: str, fill: Callable[[Path], object]) -> Path:
    folder, done = CACHE / name, CACHE / f"{name}.done"
    if not done.exists():
        print(f"Fetching {name}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        fill(folder)
        done.touch()
    return folder


def _sdist(requirement: str) -> str:
    name = requirement.partition("=")[0]
    return (
        f"{sys.executable} -m pip download -q --no-deps --no-binary {name} {requirement};"
        " archive=$(echo *.tar.gz); tar xf $archive --strip-components=1; rm $archive"
    )


SOURCES = {
    "django": _sdist("django==5.2.20"),
    "linux": "package=$(apt-cache depends linux-source | grep -om1 'linux-source-[0-9.]*');"
    " apt-get download -qq $package; dpkg-deb --fsys-tarfile *.deb"
    " | tar xO --wildcards '*/linux-source-*.tar.xz' | tar xJ --strip-components=1; rm *.deb;"
    # Debian's copy ignores everything at its root.
    " sed -i '/^\\/\\*$/d' .gitignore",
    "ansible": _sdist("ansible==11.1.0"),
}


def tree(name: str) -> Path:
    """A committed repository of one of `SOURCES`, with the benchmark's policies and inputs."""

    def fill(folder: Path) -> None:
        shell(SOURCES[name], folder)
        for file, hidden in HIDDEN.items():
            (folder / file).write_text(POLICY.format(hidden=hidden))
        shell(
            "git init -q; git config core.checkStat minimal; git config gc.auto 0;"
            " git config user.name Benchmark; git config user.email benchmark@example.com;"
            " printf '/tmp/\\n/shared_workspace.md\\n' >> .gitignore;"
            " git add -A; git commit -qm Start",
            folder,
        )

    return _cached(name, fill)


def supplies() -> Path:
    """What the workloads read from outside the tree: a tarball and an offline npm cache."""
    script = (
        f"git -C {tree('django')} archive HEAD > source.tar;"
        " echo {} > package.json;"
        " npm install --silent --cache npm-cache --omit-lockfile-registry-resolved=false"
        " express@4.21.2 lodash@4.17.21 eslint@8.57.1;"
        f" rm -r node_modules; {sys.executable} -m pip install -q --target python asgiref sqlparse"
    )
    return _cached("supplies", lambda folder: shell(script, folder))


def srt() -> Path:
    script = "npm install --silent --prefix . @anthropic-ai/sandbox-runtime@0.0.84"
    return _cached("srt", lambda folder: shell(script, folder))
