"""Runs what the README, the docs and examples/ show, in a scratch folder that has a copy of examples/."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from known_models import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHOWN = re.compile(r"^print\(.*\)  # (True|False|\((?:(?:\d+|'\w+'),? ?)*\))$", re.MULTILINE)
"""A comment that gives a Boolean or a tuple of names as the output must be right."""
SHORTER = {"continuous_control.py": ["512"]}
"""Arguments that cut an example's training short."""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def require_extras(code):
    for extra in re.findall(r"^(?:import|from) (jax|torch|sb3_contrib|stable_baselines3)\b", code, re.MULTILINE):
        pytest.importorskip(extra)


def run_line(cli, line):
    """In this process, which is quicker, unless the line needs a shell."""
    expected = int(match[1]) if (match := re.search(r"# exit (\d+)\b", line)) else 0
    if re.search(r"[|<>;&$*]", re.sub(r"'[^']*'|\"[^\"$]*\"|\s#.*", "", line)):
        done = subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, text=True)
        status, errors = done.returncode, done.stderr
    else:
        run = cli(*shlex.split(line, comments=True)[1:])
        status, errors = run.status, run.err
    assert status == expected, f"{line}\n{errors}"


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, cli, capsys):
    text, names = page.read_text(), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            require_extras(block[2])
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + block[2], page, "exec"), names)
            printed = capsys.readouterr().out.splitlines()
            assert [shown for shown in SHOWN.findall(block[2]) if shown not in printed] == []
            continue
        for line in block[2].replace("\\\n", " ").splitlines():
            if line.startswith("verishield "):
                run_line(cli, line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.name)
def test_example_runs(script, monkeypatch, capsys):
    path = Path("examples", script.name).resolve()
    monkeypatch.setattr(sys, "argv", [str(path), *SHORTER.get(script.name, [])])
    monkeypatch.syspath_prepend(path.parent)
    require_extras(path.read_text())
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out
