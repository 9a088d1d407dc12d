"""Reading logged steps."""

import dataclasses
import json
import warnings

import gymnasium
import jax
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import surefoot as sf
from surefoot.envs.resolve import resolve
from surefoot.envs.simulator import EnvSpec
from surefoot.experience.logs.reading import read_data
from tests.algorithms.off_policy.toys import Diary

CLEAN = (
    "episode,level °C,flow,valve,reward,terminated\nA,1.5,-2,0.25,1,0\nA,2.5,3,0.5,2,1\nB,0.125,4,1,3,0\nB,7,5,0,4,0\n"
)
COLUMNS = {"observation": "level °C,flow", "action": "valve"}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, content, columns=COLUMNS, spec=None):
    (path := tmp_path / "log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_data(path, columns, spec)


def plain(logs):
    return jax.tree.map(np.ndarray.tolist, [getattr(logs, field.name) for field in dataclasses.fields(logs)[1:]])


def test_a_terminated_episode_keeps_its_last_row_and_a_truncated_one_gives_it_as_a_successor(tmp_path):
    logs = read(tmp_path, CLEAN)
    seen, after = [[[1.5, -2], [2.5, 3], [0.125, 4]]], [[[2.5, 3], [2.5, 3], [7, 5]]]
    assert plain(logs) == [seen, [[[0.25], [0.5], [1]]], [1, 2, 3], None, after, [0, 1, 0], [1, 0, 1]]
    assert logs.spec.actions.to_gymnasium() == spaces.Box(0, 1, (1,))


@pytest.mark.parametrize(
    "content",
    [
        EUROPEAN,
        EUROPEAN.replace(";", "\t").encode("utf-16"),
        ("sep=;\r\nExport of 3 May; unit 2\r\n\r\n" + EUROPEAN.replace("\n", "\r\n")).encode("cp1252"),
        EUROPEAN.replace("\nB", "\n;;;;;\n\nB").encode("utf-8-sig"),
        '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
        CLEAN.upper().replace(",", ", ").replace("-", "−"),
        "\n".join(f'{i or "note"},"a, b",{line},' for i, line in enumerate(CLEAN.splitlines())),
        CLEAN.replace(",0\n", ",FALSE\n")
        .replace(",1\n", ",TRUE\n")
        .replace("\nB,0", f"\n{CLEAN.split(chr(10))[0]}\nB,0"),
    ],
    ids=["semicolons", "tabs", "a title", "blank rows", "quoted commas", "capitals", "extra columns", "joined files"],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, content):
    assert plain(read(tmp_path, content)) == plain(read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + CLEAN.replace("0.5", ""), "line 5, 'valve' has no value"),
        (CLEAN.replace("0.5", "Bad Input"), "line 3, 'valve' is 'Bad Input'"),
        (CLEAN.replace("0.5", '"0.5\n7"'), "line 4, 'valve' is"),
        ("level °C,flow,valve\n1,2,1\n2,2,0.5\n3,1,1\n6,5,2.5\n", "line 5, every number is its column's total"),
        (CLEAN.replace("7,5", "NaN,5"), "line 5, 'level °C' is 'NaN'"),
        (CLEAN.replace("B,7,5,0,4,0", "B,7"), "line 5, 'flow' has no value"),
        (CLEAN.replace("2,1\n", "2,maybe\n"), "line 3, 'terminated' is 'maybe'"),
        ("Title\n" + CLEAN.replace("valve", "vlave"), "line 2 has no column 'valve'.*vlave"),
        (CLEAN.replace("reward", "Flow"), "line 1 has 'flow' twice"),
        (CLEAN.replace("2.5", "2,5"), "line 3, there are 7 cells"),
        (EUROPEAN.replace("7;", "1.007;"), "line 5, numbers have come to be written with both"),
        ('level °C,flow,valve\n"1,234",1,1\n2,2,2\n', "line 2, a comma may mark decimals or thousands"),
        ('level °C,flow,valve,note\n1,1,1,"stuck\n2,2,2,\n3,3,3,\n', "line 2, a quotation mark"),
        ("level °C\tflow\tvalve\n998\t1\t1\n1,002\t2\t2\n", "line 3, a comma may mark"),
        (CLEAN.partition("\n")[0], "no rows"),
        ("", "is empty"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(sf.SurefootError, match=message):
        read(tmp_path, content)


def test_a_log_without_episodes_is_one_that_was_truncated_and_few_whole_actions_are_discrete(tmp_path):
    logs = read(tmp_path, "x,u\n1,-1\n2,0\n3,1\n4,0\n", {"observations": ["x"], "action": "u"})
    assert plain(logs)[4:] == [[[[2], [3], [4]]], [0, 0, 0], [1, 0, 0]]
    assert logs.spec.actions.to_gymnasium() == spaces.Discrete(3, start=-1)


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [((3,), 1, r"2 number\(s\) for each observation.*has 3"), ((2,), 0.6, r"line 4, the action is \[1.0\].*outside")],
)
def test_data_that_does_not_fit_the_environment_is_refused(tmp_path, observations, actions, message):
    with pytest.raises(sf.SurefootError, match=message):
        read(tmp_path, CLEAN, spec=EnvSpec.of(spaces.Box(-9, 9, observations), spaces.Box(0, actions, (1,))))


def test_a_trace_reads_back_with_or_without_its_environment(tmp_path):
    sf.evaluate(lambda seen: [2 + seen[0] / 4, -seen[0]], Diary, episodes=2, trace=tmp_path / "trace.csv")
    alone, known = (read_data(tmp_path / "trace.csv", {}, spec) for spec in (None, resolve(Diary, {})[1].spec))
    assert plain(alone) == plain(known)
    assert (known.successor[0].ravel().tolist(), known.costs[0].tolist()) == ([1, 2, 3, 4] * 2, [1, 0])
    assert known.action[0][3].tolist() == [2.75, -3]
    assert alone.spec.acts_like(known.spec)
    assert not known.spec.acts_like(alone.spec)


def test_arrays_with_successors_keep_every_row_and_break_where_those_do(tmp_path):
    arrays = {
        "observations": [0, 1, 5],
        "next_observations": [1, 2, 6],
        "actions": [0.1, 0.2, 0.3],
        "rewards": [1, 2, 3],
    }
    np.savez(tmp_path / "log.npz", **arrays)
    for data in (arrays, tmp_path / "log.npz"):
        assert plain(read_data(data, {}, None))[4:] == [[[[1], [2], [6]]], [0, 0, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"rewards": [1]}, "lengths"),
        ({"rewrds": [1, 2]}, "'rewrds'.*reward"),
        ({"reward": [1, np.nan]}, "row 1"),
        ({"terminated": [np.nan, 1]}, "0 or 1"),
    ],
)
def test_arrays_that_disagree_are_refused(more, message):
    with pytest.raises(sf.SurefootError, match=message):
        read_data({"observation": [[0], [1]], "action": [0, 1]} | more, {}, None)


def test_images_with_their_channels_elsewhere_are_refused_and_flags_are_actions():
    spec = EnvSpec.of(spaces.Box(0, 255, (8, 8, 3), np.uint8), spaces.Discrete(2))
    data = {"observation": np.zeros((2, 3, 8, 8), np.uint8), "action": [True, False]}
    assert read_data(data, {}, None).spec.actions == spec.actions
    with pytest.raises(sf.SurefootError, match=r"has shape \(3, 8, 8\)"):
        read_data(data, {}, spec)


@pytest.fixture
def minari_folder(tmp_path, monkeypatch):
    def episode(start, steps):
        flags = {"terminations": [False] * steps, "truncations": [False] * (steps - 1) + [True]}
        seen = np.arange(start, start + steps + 1, dtype="f")[:, None]
        return EpisodeBuffer(observations=seen, actions=np.arange(steps) % 2, rewards=[1.0] * steps, **flags)

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    own = {"observation_space": spaces.Box(0, 99, (1,)), "action_space": spaces.Discrete(4)}
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("plant/old-v0", [episode(0, 3), episode(10, 2)], **own)
    return tmp_path / "plant/old-v0"


def test_a_minari_data_set_has_its_own_spaces_and_no_row_spans_two_episodes(minari_folder):
    for data in (minari_folder, "minari/plant/old-v0", minari.load_dataset("plant/old-v0")):
        logs = read_data(data, {}, None)
        assert np.hstack([*logs.observation, *logs.successor]).tolist() == [[i, i + 1] for i in (0, 1, 2, 10, 11)]
        assert logs.spec.actions.to_gymnasium() == spaces.Discrete(4)


def test_the_environment_that_a_minari_data_set_names_is_never_made(minari_folder, monkeypatch):
    monkeypatch.setattr(gymnasium, "make", lambda *_: pytest.fail("It was made."))
    metadata = json.loads((path := minari_folder / "data/metadata.json").read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata | {"env_spec": gymnasium.spec("CartPole-v1").to_json()}))
    with pytest.raises(sf.SurefootError, match="does not state its spaces"):
        read_data(minari_folder, {}, None)
