"""Ray and JAX's distributed runtime are tested for real, in a network namespace with nothing but loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster import namespace
from tests.runs.toys import ROOT


@pytest.mark.exhaustive
@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("isolated/test_*.py")), ids=lambda path: path.stem)
def test_in_a_namespace(path):
    if reason := namespace.obstacle():
        pytest.skip(f"No network namespace can be made here: {reason}")
    command = namespace.isolated([sys.executable, "-m", "pytest", "-n0", "-q", "-p", "no:cacheprovider", path])
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-5000:]
