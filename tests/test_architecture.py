"""The shape of the package: its types, its imports, its switches and its reference."""

import ast
import inspect
import re
import runpy
import subprocess
import sys
import typing
from annotationlib import Format, get_annotations
from functools import cached_property
from graphlib import TopologicalSorter

import pytest
from known_models import ROOT

import verishield as vs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = sorted((ROOT / "verishield").rglob("*.py"))


def test_the_manuals_examples_pass_mypy_strictly(tmp_path):
    for extra in "mypy", "stable_baselines3":
        pytest.importorskip(extra)
    for page in PAGES:
        text, lines = page.read_text(), [""] * len(page.read_text().splitlines())
        for block in re.finditer(r"(?ms)^```python\n(.*?)^```", text):
            first, code = text.count("\n", 0, block.start(1)), block[1].splitlines()
            lines[first : first + len(code)] = code
        (tmp_path / f"{page.stem}_page.py").write_text("\n".join(lines))
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        *tmp_path.glob("*.py"),
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    errors = [line for line in done.stdout.splitlines() if ": error:" in line and "[explicit-override]" not in line]
    assert (errors, "source files" in done.stdout) == ([], True)  # that check is the project's own, and not strict's


def public_functions():
    for name in vs.__all__:
        if not inspect.isclass(thing := getattr(vs, name)):
            yield thing
            continue
        for key, member in inspect.getmembers_static(thing):
            function = member.func if isinstance(member, cached_property) else getattr(member, "fget", member)
            if inspect.isfunction(function) and function.__module__.startswith("verishield") and key[0] != "_":
                yield function


def test_no_public_call_returns_any():
    def loose(function):
        returned = get_annotations(function, format=Format.STRING).get("return", "Any")
        return "Any" in re.sub(r"\[.*\]", "", str(returned))

    found = {f.__qualname__ for f in public_functions() if any(map(loose, typing.get_overloads(f) or [f]))}
    assert found == set()


def test_no_module_imports_itself_through_others():
    grimp = pytest.importorskip("grimp")
    graph = grimp.build_graph("verishield", exclude_type_checking_imports=True, cache_dir=None)
    order = list(
        TopologicalSorter({m: graph.find_modules_directly_imported_by(m) for m in graph.modules}).static_order()
    )
    assert order.index("verishield.model.mdp") < order.index("verishield.cli.shield")


def test_few_places_ask_for_the_kind_of_a_shield():
    kinds = re.compile(r"\b(\w+Shield|RiskBounds|Budget|Formula|Table|AutomatonController|\w*Follower)\b")
    switches = [
        f"{path.name}:{node.lineno}"
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
        if (named := kinds.search(ast.unparse(node.args[1])))
        and (named[1] != "Table" or "runtime.table" in path.read_text())
    ]
    assert 0 < len(switches) <= 10, switches


def test_the_reference_is_current():
    pytest.importorskip("stable_baselines3")
    script = runpy.run_path(str(ROOT / "docs/reference.py"))
    assert script["page"]() == script["PAGE"].read_text(), "run: python docs/reference.py"


def test_an_internal_error_has_its_own_status_and_can_show_its_traceback(cli, monkeypatch):
    monkeypatch.setattr("verishield.synthesis.graph.winning_region", lambda *_: 1 // 0)
    plain, traced = (cli("shield", ROOT / "examples/bridge.csv", *more) for more in ([], ["--traceback", "--json"]))
    assert (plain.status, traced.status, "internal error" in traced.json["error"]) == (4, 4, True)
    assert ("in winning_region" in plain.err, "in winning_region" in traced.err) == (False, True)


def test_a_kind_that_is_named_for_a_type_checker_is_checked(tmp_path):
    mdp = vs.load("gym:FrozenLake-v1", kind=vs.MDP)
    vs.synthesise(mdp, risk=0.1).save(path := tmp_path / "x.shield")
    assert vs.load_shield(path, mdp, kind=vs.BudgetShield).risk == pytest.approx(0.1)
    with pytest.raises(vs.InputError, match="this is a BudgetShield, not a SureShield"):
        vs.load_shield(path, kind=vs.SureShield)
    with pytest.raises(vs.InputError, match="this is no POMDP"):
        vs.load("gym:FrozenLake-v1", kind=vs.POMDP)
