"""Every kernel compiles for a processor whose vectors have no fixed length."""

import os
import subprocess
import sys

from known_models import ROOT

AARCH64 = "183"


def test_every_kernel_is_emitted_for_an_arm_with_sve():
    settings = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    settings["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    script = ROOT / "tests" / "native" / "emit_for_arm.py"
    done = subprocess.run([sys.executable, script], env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-200:] + done.stderr
    machines = {name: found for name, *found in map(str.split, done.stdout.splitlines())}
    assert len(machines) == sum(path.read_text().count("\n@Kernel\n") for path in (ROOT / "verishield").rglob("*.py"))
    missed = [name for name, found in machines.items() if found != [AARCH64]]
    assert missed == [], f"`use_every_kernel` in {script.name} must call these"
