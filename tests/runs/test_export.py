"""onnxruntime acts as the policy does, for every kind of policy."""

import jax
import numpy as np
import onnxruntime
import pytest

import surefoot as sf
from surefoot.cli.main import main
from surefoot.envs.envs import Envs
from surefoot.envs.masks import mask_size
from surefoot.envs.resolve import resolve
from surefoot.envs.sources import Need
from surefoot.evaluation.choosers import PolicyChooser
from surefoot.maths.moments import Moments
from surefoot.testing.tasks import EverySpace, MaskedChoice
from surefoot.tools.export.ports import Ports
from tests.algorithms.meta.believers import Track

SMALL = {"hidden_sizes": (5,)}
CASES = {
    "every space, with memory": (sf.PPO(recurrent=True, memory_size=3, **SMALL), EverySpace),
    "masks": (sf.PPO(**SMALL), MaskedChoice),
    "off-policy": (sf.SAC(**SMALL), "surefoot/Pendulum"),
    "relative goals": (sf.HTRPO(**SMALL), "surefoot/BitFlip"),
    "evolved": (sf.ARS(), "Pendulum-v1"),
    "meta": (sf.MAML(**SMALL), "surefoot/Navigation2D"),
    "team": (sf.MADDPG(**SMALL), "pettingzoo/mpe2.simple_tag_v4"),
    "belief": (sf.VariBAD(inputs=("state", "latent", "task"), memory_size=3, **SMALL), Track),
}


def random_policy(algorithm, source):
    """No weight is zero and no moments are 0 and 1, which would hide mistakes."""
    random = np.random.default_rng(0)

    def fill(like):
        if isinstance(like, Moments):
            return Moments(fill(like.count) ** 2, fill(like.mean), 1 + fill(like.variance) ** 2)
        return jax.device_put(np.asarray(random.normal(0, 0.5, like.shape), like.dtype))

    with Envs(source, 2, workers=0) as envs:
        like = jax.eval_shape(lambda: algorithm.policy(algorithm.init(envs, 100, jax.random.key(0))).model)
    return sf.Policy(jax.tree.map(fill, like, is_leaf=lambda node: isinstance(node, Moments)))


def exported(policy, folder):
    sf.export(policy, folder / "policy.onnx")
    return onnxruntime.InferenceSession(folder / "policy.onnx")


def assert_plays_alike(policy, source, folder, steps=8):
    session, ports, spec = exported(policy, folder), Ports(policy.model), source.spec
    simulator, chooser = source.open(Need(3, 0, exact=True)), PolicyChooser(policy, spec.masked, None)
    records, memory, taken = simulator.records, 0, []
    simulator.reset([1, 2, 3])
    for _ in range(steps):
        names = [port.name for port in ports.inputs[: len(records.observation)]]
        known = {"action_mask": records.mask, "memory": memory, "reward": records.reward}
        known |= {"ended": records.terminated | records.truncated} | (
            spec.tasks.split(records.hints) if spec.tasks else {}
        )
        known |= dict(
            zip([*names, *(f"final.{name}" for name in names)], [*records.observation, *records.successor], strict=True)
        )
        feed = {
            port.name: np.broadcast_to(known[port.name], (3, *port.shape)).astype(port.dtype) for port in ports.inputs
        }
        outputs, action = session.run(None, feed), chooser(records)
        for ours, theirs in zip(action, outputs, strict=False):
            np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-4)
        taken.append(np.concatenate([part.reshape(3, -1) for part in action], axis=1))
        simulator.step(action, np.ones(3, bool))
        # Only a policy that infers its task remembers beyond an episode.
        memory = (
            outputs[-1] * (1 if spec.tasks else ~(records.terminated | records.truncated)[:, None])
            if policy.recurrent
            else 0
        )
    simulator.close()
    assert np.ptp(np.concatenate(taken), axis=0).any()


@pytest.mark.parametrize("name", CASES)
def test_an_export_plays_as_its_policy_does(name, tmp_path):
    algorithm, env = CASES[name]
    source = resolve(env, {})[1]
    assert_plays_alike(random_policy(algorithm, source), source, tmp_path)


@pytest.mark.exhaustive
def test_a_walker_walks_alike(tmp_path):
    run = sf.graph.train(None, sf.graph.Walker(scorer=None, batch_steps=64), steps=64, eval_episodes=0, progress=False)
    assert_plays_alike(run.policy, resolve("surefoot/GraphWalk", {})[1], tmp_path, steps=3)


def test_inputs_are_named_by_their_keys_and_a_mask_is_obeyed(tmp_path):
    goals = random_policy(sf.HTRPO(**SMALL), resolve("surefoot/BitFlip", {})[1])
    assert [port.name for port in exported(goals, tmp_path).get_inputs()] == [
        "achieved_goal",
        "desired_goal",
        "observation",
    ]
    masked = random_policy(sf.PPO(**SMALL), resolve(MaskedChoice, {})[1])
    masks = np.eye(mask_size(masked.model.spec.actions), dtype=bool)
    (actions,) = exported(masked, tmp_path).run(
        ["action"], {"observation": np.full(4, 5, np.int32), "action_mask": masks}
    )
    assert actions.tolist() == masked.act(np.full(4, 5), action_mask=masks).tolist() == [-2, -1, 0, 1]


def test_the_command_exports_a_sampling_policy_as_sampling(tmp_path, capsys):
    policy = random_policy(sf.PPO(**SMALL), resolve("surefoot/PointCircle", {})[1])
    sf.save(sf.Policy(policy.model, deterministic=False), saved := tmp_path / "safe.safetensors")
    assert main(["export", str(saved), str(tmp_path / "new" / "safe.onnx")]) == 0
    assert "action: float32[batch, 2]" in capsys.readouterr().out
    seen = np.zeros((20_000, 4), np.float32)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "new" / "safe.onnx").run(None, {"observation": seen})
    for moment in (np.mean, np.std):
        np.testing.assert_allclose(moment(actions, axis=0), moment(sf.load(saved).act(seen), axis=0), atol=0.03)
    assert main(["export", str(saved), str(saved)]) == 2
    assert "must end in .onnx" in capsys.readouterr().err
    assert sf.load(saved).deterministic is False


def test_a_policy_of_64_bits_is_exported_in_32(tmp_path):
    with jax.enable_x64():
        run = sf.train(sf.A2C(hidden_sizes=(4,)), "surefoot/Pendulum", steps=1, eval_episodes=0, progress=False)
        sf.export(run.policy, tmp_path / "policy.onnx")
        (action,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
            None, {"observation": np.float32([[1, 0, 2]])}
        )
        np.testing.assert_allclose(action[0], run.policy.act([1, 0, 2]), atol=1e-5)
