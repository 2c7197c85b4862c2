"""Real work in the sandbox. Packages come by name from the indexes that this machine is set to."""

import json
import subprocess
import sys

import pytest

from tests.disk.sandboxed import PLACES, POLICY, Shell
from tests.sandbox.test_end_to_end import django_files

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800), pytest.mark.parametrize("place", PLACES)]


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Tree files. The sandbox sees no pip settings, so the download happens outside it."""
    folder = tmp_path_factory.mktemp("wheels")
    names = ["uv", "markupsafe", "jinja2", "asgiref", "sqlparse", "setuptools", "wheel"]
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", "-d", folder, *names], check=True
    )
    return {f"wheels/{wheel.name}": wheel.read_bytes() for wheel in folder.iterdir()}


PYTHON_PROJECT = {
    "mine/pyproject.toml": '[project]\nname = "mine"\nversion = "1"\ndependencies = ["jinja2"]\n',
    "mine/mine.py": 'import jinja2, markupsafe._speedups\nprint(jinja2.Template("42").render())',
}
SET_UP_PYTHON = 'cp -r "$TREE"/mine .; export {PIP,UV}_FIND_LINKS=$TREE/wheels'


def test_a_venv_with_pip(make_repo, place, wheels):
    output = Shell(make_repo(POLICY, PYTHON_PROJECT | wheels, commit=False), place)(f"""
        {SET_UP_PYTHON}
        python -m venv venv
        venv/bin/pip install -q --no-index -e ./mine
        venv/bin/python -Im mine
        venv/bin/pip uninstall -qy jinja2
        find venv -iname 'jinja2*'
        rm -r venv
    """)
    assert output == "42\n"


@pytest.mark.parametrize("cache", ["$HOME/uv-cache", "$PWD/uv-cache"])
def test_a_venv_with_uv(make_repo, place, wheels, cache):
    """With its cache beside the venv, uv makes hard links; from the home it must copy."""
    output = Shell(make_repo(POLICY, PYTHON_PROJECT | wheels, commit=False), place)(f"""
        {SET_UP_PYTHON}
        python -m pip install -q --no-index --target ~/tools uv
        export UV_CACHE_DIR={cache} PATH=~/tools/bin:$PATH
        uv venv -q --python "$(command -v python)" venv
        uv pip install -q --no-index --python venv ./mine
        venv/bin/python -Im mine
        uv pip uninstall -q --python venv jinja2
        find venv -iname 'jinja2*'
        uv cache clean -q
        rm -r venv
    """)
    assert output == "42\n"


NODE_PROJECT = {
    "package.json": json.dumps({"dependencies": {"express": "4.21.2", "typescript": "5.6.3"}}),
    "main.ts": "declare const require: any; console.log(typeof require('express')(), 6 * 7);",
}
INSTALLS = {
    "npm": "npm install --no-audit && npm ci --no-audit",
    "pnpm": "npm install --prefix ~/tools pnpm@9 && ~/tools/node_modules/.bin/pnpm install",
}


@pytest.mark.parametrize("manager", INSTALLS)
def test_node_packages(make_repo, place, manager):
    registry = subprocess.check_output(["npm", "config", "get", "registry"], text=True).strip()
    output = Shell(make_repo(POLICY, NODE_PROJECT), place)(
        f"""
        cp "$TREE"/{{package.json,main.ts}} .
        ({INSTALLS[manager]}) >&2
        node_modules/.bin/tsc main.ts
        node main.js
        rm -r node_modules
        """,
        npm_config_registry=registry,
    )
    assert output == "function 42\n"


C_PROJECT = {
    "c/Makefile": (
        "main: main.o libparts.so\n\t$(CC) -o $@ $< -L. -lparts -Wl,-rpath,'$$ORIGIN'\n"
        "libparts.so: parts.a\n"
        "\t$(CC) -shared -o $@ -Wl,--whole-archive $< -Wl,--no-whole-archive\n"
        "parts.a: $(patsubst %.c,%.o,$(wildcard part*.c))\n\t$(AR) rcs $@ $?\n"
        "CFLAGS = -fPIC -MMD\n-include *.d\n"
    ),
    "c/value.h": "#define VALUE 1\n",
    "c/main.c": '#include <stdio.h>\nint part7(void);\nint main() { printf("%d\\n", part7()); }\n',
    **{
        f"c/part{n}.c": f'#include "value.h"\nint part{n}(void) {{ return {n} * VALUE; }}\n'
        for n in range(20)
    },
}


def test_make_rebuilds_what_changed_and_no_more(make_repo, place):
    output = Shell(make_repo(POLICY, C_PROJECT), place)("""
        cp "$TREE"/c/* .
        make -sj4
        ./main
        make --question
        sed -i s/1/6/ value.h
        make -j4 | grep -c -- ' -c '
        ./main
    """)
    assert output.split() == ["7", "20", "42"]


RUST_PROJECT = {
    "rust/Cargo.toml": (
        '[package]\nname = "main"\nversion = "1.0.0"\nedition = "2021"\n'
        '[workspace]\n[dependencies]\nvalue = { path = "value" }\n'
    ),
    "rust/build.rs": (
        'fn main() { let out = std::env::var("OUT_DIR").unwrap();'
        ' std::fs::write(out + "/factor.rs", "7").unwrap(); }'
    ),
    "rust/src/main.rs": (
        'fn main() { let factor = include!(concat!(env!("OUT_DIR"), "/factor.rs"));'
        ' println!("{}", factor * value::value!()); }'
    ),
    "rust/value/Cargo.toml": (
        '[package]\nname = "value"\nversion = "1.0.0"\nedition = "2021"\n[lib]\nproc-macro = true\n'
    ),
    "rust/value/src/lib.rs": (
        "use proc_macro::TokenStream;\n"
        '#[proc_macro] pub fn value(_: TokenStream) -> TokenStream { "1".parse().unwrap() }'
    ),
}


def test_cargo_rebuilds_what_changed_and_no_more(make_repo, place):
    output = Shell(make_repo(POLICY, RUST_PROJECT), place)("""
        cp -r "$TREE"/rust/* .
        cargo run --offline -q 2>&1
        cargo build --offline -v 2>&1 | grep -c Fresh
        sed -i s/1/6/ value/src/lib.rs
        cargo run --offline -q 2>&1
        cargo clean -q
    """)
    assert output.split() == ["7", "2", "42"]


# The parts that work on files. Django's runner puts all that they write in $TMPDIR.
DJANGO_TESTS = "files file_storage file_uploads staticfiles_tests migrations.test_commands"


def test_djangos_own_tests(make_repo, place, wheels):
    source = {f"django/{path}": content for path, content in django_files().items()}
    output = Shell(make_repo(POLICY, source | wheels, commit=False), place)(f"""
        cp -r "$TREE"/django/{{django,tests}} .
        python -m pip install -q --no-index -f "$TREE"/wheels --target . asgiref sqlparse
        mkdir temporary
        export TMPDIR=$PWD/temporary PYTHONPATH=$PWD
        cd tests
        python runtests.py --parallel 1 {DJANGO_TESTS} 2>&1
    """)
    assert "\nOK" in output
