"""Finds the user's toolchains, wherever they were installed, and repofs's own code."""

import os
import sys
from collections.abc import Iterator, Mapping

from repofs.sandbox.mounts import Mount, Mounts, within

OWN_FOLDER = "/run/repofs"

# Programs only: a folder that also holds a login (~/.cargo, ~/.local/share/uv) is named in parts.
_IN_HOME = """
    .pyenv .rbenv .nodenv .nvm .fnm .volta .asdf .rustup .cargo/bin .sdkman/candidates
    .tool-versions .config/mise/config.toml .local/lib .local/pipx/venvs .local/pipx/shared
    .bun/install/global .local/share/uv/python .local/share/uv/tools .local/share/pipx/venvs
    .local/share/pipx/shared .local/share/mise .local/share/fnm .local/share/pnpm/global
""".split()  # noqa: SIM905
_IN_VARIABLES = """
    PYENV_ROOT NVM_DIR RUSTUP_HOME ASDF_DATA_DIR VOLTA_HOME UV_PYTHON_INSTALL_DIR UV_TOOL_DIR
    JAVA_HOME GOROOT SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS
""".split()  # noqa: SIM905
_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include")

_LAUNCHER = """\
#!{python} -IS
import sys
sys.path += {path!r}
from {module} import main
sys.exit(main({arguments}))
"""


def expose_toolchains(mounts: Mounts, environment: Mapping[str, str], home: str) -> None:
    folders = [path for name in _IN_HOME if os.access(path := f"{home}/{name}", os.F_OK)]
    folders += [environment.get(name, "") for name in _IN_VARIABLES]
    for folder in folders:
        _expose(mounts, folder, home)
    for folder in dict.fromkeys(os.get_exec_path(environment)):
        _expose_programs(mounts, folder, home)


def expose_program(mounts: Mounts, program: str, environment: Mapping[str, str], home: str) -> None:
    """Make the command itself runnable, even if it is a link to somewhere no toolchain covers."""
    folders = [""] if "/" in program else os.get_exec_path(environment)
    for path in (os.path.join(folder, program) for folder in folders):
        found = mounts.resolve(path) if os.path.isabs(path) else None
        if found and os.path.isfile(found[0]) and os.access(found[0], os.X_OK):
            real, links = found
            mounts.expose(path)
            packages, inside, _ = real.partition("/node_modules/")
            if inside:
                _expose(mounts, packages + inside, home)
            for folder in map(os.path.dirname, (*links, real)):
                if os.path.basename(folder) == "bin":
                    _expose_programs(mounts, folder, home)
            return


def expose_repofs(mounts: Mounts, home: str) -> None:
    """Make repofs importable, whether or not the role may see the place it is installed in."""
    _expose_programs(mounts, os.path.dirname(_python()), home)
    for folder in _libraries():
        _expose(mounts, folder, home)
    package = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    mounts.table[f"{OWN_FOLDER}/lib/repofs"] = Mount("--ro-bind", package)


def launcher(module: str, arguments: str) -> bytes:
    """A script that calls `main` of one of repofs's modules in the sandbox."""
    python, path = _python(), [f"{OWN_FOLDER}/lib", *_libraries()]
    return os.fsencode(
        _LAUNCHER.format(python=python, path=path, module=module, arguments=arguments)
    )


def _python() -> str:
    """The interpreter behind repofs's venv, since the venv itself may lie in the tree."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def _libraries() -> list[str]:
    return [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]


def _expose(mounts: Mounts, path: str, home: str) -> None:
    if os.path.isabs(path) and not within(home, os.path.normpath(path)):
        mounts.expose(path)


def _expose_programs(mounts: Mounts, folder: str, home: str) -> None:
    """A folder of programs, with the libraries that belong to them."""
    if not os.path.isabs(folder) or not (found := mounts.resolve(folder)):
        return
    _expose(mounts, folder, home)
    prefix, name = os.path.split(found[0])
    if name == "bin" and not within(prefix, "/usr"):
        for part in _parts_of(prefix, home):
            _expose(mounts, part, home)


def _parts_of(prefix: str, home: str) -> Iterator[str]:
    if within(home, prefix):
        return
    if os.path.isdir(f"{prefix}/conda-meta"):
        yield prefix
    yield from (path for part in _PREFIX_PARTS if os.path.exists(path := f"{prefix}/{part}"))
    if os.path.exists(settings := f"{prefix}/pyvenv.cfg"):
        yield from (settings, f"{prefix}/bin/python")
        base = os.path.dirname(os.path.dirname(os.path.realpath(f"{prefix}/bin/python")))
        if base != prefix and not os.path.exists(f"{base}/pyvenv.cfg"):
            yield from _parts_of(base, home)
