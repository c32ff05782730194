"""The cache gives the machine code of the function in memory, whatever has happened to the files."""

import os
import subprocess
import sys
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import verishield
from verishield.native import cache, compiler, toolchain
from verishield.native.kernel import Kernel

SOURCE = """
import math
OFFSET, SIGNS = 0, (1, 1)

def term(value, factor=1):
    return value * factor * SIGNS[0] + OFFSET + int(math.e) - 2

def total(values, count):
    result = 0
    for i in range(count):
        result += term(values[i])
    return result
"""
VALUES = np.arange(10)
RUN = "import numpy; from verishield.native.kernel import Kernel\n"
RUN += "def run(f, steps=10**9): return Kernel(f).sized(steps)(numpy.arange(10), 10)\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VERISHIELD_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("VERISHIELD_KERNELS", raising=False)
    (tmp_path / "summing.py").write_text(SOURCE)
    return tmp_path / "cache"


@pytest.fixture
def python(tmp_path):
    """Run a program in a new process, beside the module `summing`, and give the words that it prints."""

    def run(program, **settings):
        path = os.pathsep.join([str(tmp_path), str(Path(verishield.__file__).parents[1])])
        settings = os.environ | {"PYTHONPATH": path} | settings
        command = [sys.executable, "-B", "-c", RUN + program]
        done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return SimpleNamespace(words=done.stdout.split(), err=done.stderr)

    return run


def defined(source=SOURCE):
    exec(source, scope := {"__name__": "summing"})
    return scope["total"]


def compiled(function, *arguments):
    return Kernel(function).sized(10**9)(*arguments or (VALUES, 10))


def is_cached(function):
    return cache.machine_code(function, (VALUES, 10), (VALUES.dtype.char, "int"), steps=0) is not None


def test_the_cache_is_used_and_a_damaged_entry_is_replaced(folder):
    total = defined()
    assert (Kernel(total).sized(10)(VALUES, 10), folder.exists()) == (45, False)
    assert compiled(total) == 45
    assert is_cached(total)
    (entry,) = folder.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert not is_cached(total)
    assert compiled(total) == 45
    assert is_cached(total)


def test_other_code_or_constants_get_other_machine_code_and_comments_do_not(monkeypatch):
    assert compiled(defined()) == 45
    assert is_cached(defined("# Every line moves down.\n" + SOURCE))
    changes = {"result = 0": "result = 1", "+ OFFSET": "- 1", "= 0, (": "= 2, (", "(1, 1)": "(3, 1)", "r=1": "r=4"}
    for old, new in changes.items():
        changed = defined(SOURCE.replace(old, new))
        assert compiled(changed) == changed(VALUES, 10) != 45
    monkeypatch.setattr("math.e", 3.5)
    assert not is_cached(defined())


def test_a_constant_that_is_reloaded_reaches_a_helper_that_was_compiled_before():
    total = defined()
    assert compiled(total) == 45
    total.__globals__["OFFSET"] = 1
    assert compiled(total) == 55


def test_the_order_of_an_arguments_fields_is_in_the_key():
    def difference(pair):
        return pair.a - pair.b

    assert [compiled(difference, namedtuple("Pair", order)(5, 3)) for order in ("a b", "b a")] == [2, -2]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("numba.__version__", "0.1"),
        ("llvmlite.__version__", "0.1"),
        ("sys.version", "3.99"),
        ("llvmlite.binding.get_host_cpu_name", lambda: "another"),
        ("llvmlite.binding.get_host_cpu_features", lambda: SimpleNamespace(flatten=lambda: "+another")),
        ("verishield.native.compiler._standalone", lambda assembly, entry, machine: b""),
    ],
)
def test_code_from_another_toolchain_is_not_loaded(monkeypatch, name, value):
    compiled(total := defined())
    assert is_cached(total)
    monkeypatch.setattr(name, value)
    assert not is_cached(total)


def test_a_warm_start_imports_neither_numba_nor_metadata(python):
    assert python("import summing; print(run(summing.total))", PYTHONHASHSEED="1").words == ["45"]
    warm = "import summing, sys; kernel = Kernel(summing.total); print(kernel.sized(10**5)(numpy.arange(10), 10))\n"
    warm += "print(len(kernel.compiled), 'numba' in sys.modules, 'importlib.metadata' in sys.modules)"
    assert python(warm, PYTHONHASHSEED="2").words == ["45", "1", "False", "False"]


def test_an_upgrade_under_a_live_process_does_not_store_old_code_under_the_new_key(python):
    upgrade = "open('summing.py', 'w').write(text.replace('result = 0', 'result = 100'))"
    live = f"import summing; text = open('summing.py').read(); {upgrade}; print(run(summing.total))"
    assert python(live).words == ["45"]
    assert python("import summing; print(run(summing.total))").words == ["145"]


def test_the_compiler_is_in_memory_as_soon_as_a_kernel_is(python):
    assert python(f"import sys; print({compiler.__name__!r} in sys.modules)").words == ["True"]


def test_code_is_stored_under_the_numba_that_compiled_it(python):
    """The version is read from the disk, and then an upgrade comes before the import."""
    stale = "from verishield.native import toolchain; toolchain._installed_numba = lambda: '0.1'; import summing\n"
    python(stale + "run(summing.total)")
    probe = "import summing; k = Kernel(summing.total); k.sized(10**5)(numpy.arange(10), 10); print(len(k.compiled))"
    assert (python(stale + probe).words, python(probe).words) == (["0"], ["1"])


def test_a_numba_that_cannot_be_imported_leaves_plain_python(monkeypatch, folder):
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.warns(RuntimeWarning, match="start Python again"):
        assert compiled(defined()) == 45
    assert not folder.exists()


def test_with_numba_disabled_commands_run_as_plain_python(python, folder):
    program = "from verishield.cli.main import main; print(main(['shield', 'gym:FrozenLake-v1']))"
    done = python(program, NUMBA_DISABLE_JIT="1", VERISHIELD_KERNELS="native")
    assert (done.words[-1], done.err.count("NUMBA_DISABLE_JIT is set"), folder.exists()) == ("0", 1, False)


def test_a_users_own_numba_code_is_compiled_as_it_would_be_without_us(python):
    theirs = """
import os, numba
double = numba.njit(lambda x: 2 * x)
double(numpy.ones(3))
print(*numba.core.registry.cpu_target.target_context.codegen().magic_tuple())
print(double.inspect_asm(double.signatures[0]).count("ymm"))
print([(k, v) for k, v in sorted(vars(numba.config).items()) if k.isupper()], [k for k in os.environ if "NUMBA" in k])
"""
    assert python("import summing; run(summing.total)" + theirs).words == python(theirs).words


def test_code_for_a_target_that_the_key_cannot_show_is_not_stored(monkeypatch):
    compiled(defined("def total(values, count): return 0"))
    monkeypatch.setattr("numba.config.CPU_NAME", toolchain.host().cpu)
    assert compiled(total := defined()) == 45
    assert not is_cached(total)
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert not is_cached(defined("def total(values, count): return 0"))
