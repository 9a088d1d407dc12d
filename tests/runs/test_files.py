"""Policy files and checkpoints: what they hold, and what happens when they are not what they should be."""

import json
import shutil

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import surefoot as sf
from tests.runs.toys import resume, train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("run"))


def test_a_saved_policy_loads_in_its_own_mode(run, tmp_path):
    sampling = sf.Policy(run.policy.model, deterministic=False)
    sf.save(sampling, tmp_path / "new" / "mine.safetensors")
    assert sf.load(str(tmp_path / "new" / "mine.safetensors")) == sampling != run.policy


def test_mistakes_in_saving_are_named(run, tmp_path):
    with pytest.raises(sf.SurefootError, match="takes a policy and then a path"):
        sf.save(tmp_path / "mine.safetensors", run.policy)
    with pytest.raises(sf.SurefootError, match="is a folder"):
        sf.save(run.policy, tmp_path)


def with_header(path, **changes):
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["surefoot"])
    return safetensors.numpy.save(safetensors.numpy.load_file(path), {"surefoot": json.dumps(header | changes)})


SPOILERS = {
    "empty": (lambda path: b"", "truncated or damaged"),
    "cut in the header": (lambda path: path.read_bytes()[:100], "truncated or damaged"),
    "cut in the arrays": (lambda path: path.read_bytes()[:-1], "truncated or damaged"),
    "a changed byte": (lambda path: path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1]), "or damaged"),
    "a changed header": (lambda path: with_header(path, deterministic=False), "or damaged"),
    "a zip file": (lambda path: b"PK\3\4" + bytes(200), "is a zip archive"),
    "foreign": (lambda path: safetensors.numpy.save({"w": np.ones(2)}), "was not written by Surefoot"),
    "newer": (lambda path: with_header(path, format_version=99), "format version 99.*Upgrade Surefoot"),
}


@pytest.mark.parametrize(("name", "open_"), [("policy", sf.load), ("checkpoint", resume)], ids=["load", "resume"])
@pytest.mark.parametrize(("spoil", "message"), SPOILERS.values(), ids=SPOILERS)
def test_a_spoiled_file_is_named_and_left_alone(run, tmp_path, name, open_, spoil, message):
    path = shutil.copytree(run.out, tmp_path / "run") / f"{name}.safetensors"
    path.write_bytes(content := spoil(path))
    with pytest.raises(sf.SurefootError, match=f"{name}.safetensors.*{message}"):
        open_(path.parent)
    assert path.read_bytes() == content


def test_a_file_of_the_wrong_kind_or_none_at_all_is_named(run, tmp_path):
    with pytest.raises(sf.SurefootError, match="is a checkpoint file, not a policy file"):
        sf.load(run.out / "checkpoint.safetensors")
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(sf.SurefootError, match="There is no policy file"):
            sf.load(path)
    shutil.copy(run.out / "policy.safetensors", tmp_path / "checkpoint.safetensors")
    with pytest.raises(sf.SurefootError, match="is a policy file, not a checkpoint file"):
        sf.resume(tmp_path)
