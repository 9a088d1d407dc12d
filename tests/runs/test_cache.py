"""Compiled programs are kept from one run to the next."""

import os
import subprocess
import sys

import pytest

from tests.runs.toys import ROOT, files_in

SCRIPT = """
import sys, surefoot as sf
from surefoot.training import cache
cache._LEAST_COMPILE_SECONDS = 0
algorithm = sf.VPG(batch_steps=32, hidden_sizes=(), critic_epochs=1, schedule="linear")
seed = int(sys.argv[1])
sf.train(algorithm, "CartPole-v1", steps=64 * seed, seed=seed, out=sys.argv[2], eval_episodes=0, progress=False)
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME chooses the folder on Linux")


def python(cache, *arguments):
    variables = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    command = [sys.executable, "-c", *map(str, arguments)]
    subprocess.run(command, env=variables | {"XDG_CACHE_HOME": str(cache)}, check=True, cwd=ROOT, timeout=300)
    return {path.name for path in cache.rglob("*-cache")}


@pytest.mark.exhaustive
def test_another_seed_length_and_folder_compile_nothing_new_and_a_damaged_program_is_compiled_again(tmp_path):
    cache = tmp_path / "cache"
    programs = python(cache, SCRIPT, 1, tmp_path / "first")
    assert programs
    assert python(cache, SCRIPT, 2, tmp_path / "second") == programs
    for path in cache.rglob("*-cache"):
        path.write_bytes(path.read_bytes()[:100])
    python(cache, SCRIPT, 2, tmp_path / "again")
    assert files_in(tmp_path / "again")["policy.safetensors"] == files_in(tmp_path / "second")["policy.safetensors"]


@pytest.mark.parametrize("mode", [0o700, 0o777])
def test_a_folder_that_others_can_write_in_is_not_used(mode, tmp_path):
    (folder := tmp_path / "surefoot/programs").mkdir(parents=True)
    folder.chmod(mode)
    script = "import jax; from surefoot.training import cache; cache._LEAST_COMPILE_SECONDS = 0; cache.use_cache()"
    assert bool(python(tmp_path, f"{script}; jax.jit(abs)(1.0)")) == (mode == 0o700)
