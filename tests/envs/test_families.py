"""Which task each environment of a family plays, and the mistakes that a family of one's own can have."""

import contextlib
import dataclasses
import itertools
import random

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.family import FIRST_HELD_OUT, held_out_numbers, seed_with_task
from surefoot.envs.resolve import resolve
from tests.envs.driving import history, opened, source_of
from tests.envs.family_toys import CompiledPaid, Paid, idle, variant, with_tasks


def tasks_and_starts(simulator, seeds):
    """Of three episodes, each shaped (episode, env)."""
    return np.moveaxis(history(simulator, 4, seeds)["observation0"][::2], -1, 0)


@pytest.mark.parametrize(("env", "workers"), [(CompiledPaid, 0), (Paid, 0), (Paid, 1)], ids=["jax", "python", "worker"])
def test_a_number_holds_copies_to_one_task_until_they_are_seeded_without_it(env, workers):
    source, numbers = source_of(env), np.array([0, 0, 2**31 - 1], np.int32)
    with opened(source, 3, workers) as simulator:
        held, starts = tasks_and_starts(simulator, list(map(seed_with_task, (1, 2, 1), numbers)))
        free, free_starts = tasks_and_starts(simulator, [1, 2, 3])
        again, _ = tasks_and_starts(simulator, [1, 2, 3])
    np.testing.assert_allclose(held, [source.tasks(numbers.tolist())] * 3, rtol=1e-6)
    assert held[0, 0] == held[0, 1] != held[0, 2]
    assert np.unique(starts[:, :2]).size == 6
    assert np.unique(free).size == 9
    np.testing.assert_array_equal(free, again)
    assert not np.isin(free, free_starts).any(), "A start that is drawn from the task's stream gives the task away."


@pytest.mark.parametrize("env", [CompiledPaid, Paid])
def test_compiled_code_restarts_only_the_chosen_environments_on_their_numbers(env):
    source, numbers = source_of(env), np.array([5, 5, 5], np.int32)
    with Envs(source, 3, workers=0) as envs:
        batch = envs.batch()

        def one(state, key):
            return batch.step(state, (jnp.zeros(3, jnp.int32),), key)[0], state.view.observation[0][:, 0]

        @jax.jit
        def play(keys):
            state = batch.restart(batch.reset(keys[0]), jnp.array([True, True, False]), keys[1], numbers)
            return jax.lax.scan(one, state, keys[2:])[1]

        seen = np.asarray(envs.run(lambda: play(jax.random.split(jax.random.key(0), 8))))
    np.testing.assert_allclose(seen[:, :2], source.tasks(numbers.tolist())[0], rtol=1e-6)
    assert np.unique(seen[:, 2]).size == 3


@pytest.mark.parametrize("base", [CompiledPaid, Paid])
def test_listed_tasks_are_taken_in_turn_by_held_out_numbers_only(base):
    source = source_of(variant(base, eval_tasks=[10, 20, 30]))
    numbers = np.array([0, FIRST_HELD_OUT - 1, *held_out_numbers(source.spec.tasks, 4, [7])], np.int32)
    tasks = source.tasks(numbers.tolist())
    assert max(tasks[:2]) < 1
    assert tasks[2:] == [10, 20, 30, 10]


def test_drawn_held_out_numbers_are_never_those_of_training():
    tasks = source_of(Paid).spec.tasks
    numbers = np.array([held_out_numbers(tasks, 100, [seed]) for seed in range(20)])
    assert numbers.min() >= FIRST_HELD_OUT
    assert np.unique(numbers).size == numbers.size


HINTED = {
    "describe_task": lambda self, task: [task, -task],
    "prior_belief": (7.0,),
    "update_belief": lambda self, belief, action, reward, observation: belief + 1,
    "task_index": lambda self, task: 1 * (task > 0.5),
    "num_tasks": 2,
}


@pytest.mark.parametrize("base", [CompiledPaid, Paid])
def test_hints_follow_the_task_and_a_belief_lasts_as_long_as_it(base):
    source = source_of(variant(base, **HINTED))
    with opened(source) as simulator:
        tables = history(simulator, 4, [seed_with_task(0, 3), 0])
    tasks, hints = tables["observation0"][..., :1], source.spec.tasks.split(tables["hints"])
    np.testing.assert_allclose(hints["task"], tasks * [1, -1], rtol=1e-6)
    np.testing.assert_array_equal(hints["index"], tasks > 0.5)
    assert hints["belief"][..., 0].T.tolist() == [[7, 8, 9, 10, 11], [7, 8, 7, 8, 7]]


def test_an_attribute_that_happens_to_be_called_task_index_is_left_alone():
    assert source_of(variant(Paid, task_index=1, num_tasks=4)).spec.tasks.hint_size == 0


def test_a_compiled_set_task_may_return_a_new_environment():
    @dataclasses.dataclass(frozen=True)
    class Frozen(CompiledPaid):
        pay: float = 0.0

        def set_task(self, task):
            return dataclasses.replace(self, pay=task)

    assert sf.evaluate(idle, Frozen(), episodes=1, task=2).returns == [12]


def test_a_compiled_family_is_not_changed_by_being_played():
    source_of(family := CompiledPaid())
    assert vars(family) == {}


def draws_its_own(self, *, seed=None, options=None):
    self.set_task(self.sample_task(self.np_random))
    return Paid.reset(self, seed=seed)


def branches(self, task):
    self.pay = 1.0 if task > 0.5 else 0.0


FROM_ITS_RNG, COUNTER = "two different tasks from the same", itertools.count()


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (Paid, {"sample_task": lambda self, rng: random.random()}, FROM_ITS_RNG),
        (Paid, {"sample_task": lambda self, rng: {"a": self.np_random.uniform(size=2)}["a"][0]}, FROM_ITS_RNG),
        (Paid, {"sample_task": lambda self, rng: next(COUNTER) % 2}, FROM_ITS_RNG),
        (CompiledPaid, {"sample_task": lambda self, key: jnp.asarray(random.random())}, FROM_ITS_RNG),
        (Paid, {"sample_task": lambda self, rng: None}, "sample_task returned None"),
        (CompiledPaid, {"sample_task": lambda self, key: None}, "sample_task returned None"),
        (Paid, {"reset": draws_its_own}, "reset calls sample_task"),
        (CompiledPaid, {"sample_task": lambda self, rng: rng.uniform()}, "takes a JAX key"),
        (CompiledPaid, {"sample_task": lambda self, key: "left"}, "returns arrays"),
        (CompiledPaid, {"set_task": branches}, "set_task could not be traced"),
        (CompiledPaid, {"eval_tasks": [[1, 2]]}, r"Each of eval_tasks must be like .* shape \(\)"),
        (Paid, {"eval_tasks": []}, "eval_tasks must be a list"),
        (Paid, {"eval_tasks": 5}, "eval_tasks must be a list"),
        (Paid, {"eval_tasks": {0.1, 0.2}}, "eval_tasks must be a list"),
        (Paid, {"eval_tasks": {"easy": 0.1}}, "eval_tasks must be a list"),
        (Paid, {"trial_episodes": 0}, "trial_episodes must be a whole number"),
        (Paid, {"trial_episodes": 2.5}, "trial_episodes must be a whole number"),
        (Paid, {"task_index": lambda self, task: 0}, "also needs num_tasks"),
        (Paid, {"task_index": lambda self, task: 2, "num_tasks": 2}, "from 0 to 1, but it gave 2"),
        (CompiledPaid, {"task_index": lambda self, task: task, "num_tasks": 2}, "from 0 to 1, but it gave"),
        (Paid, {"prior_belief": [1.0]}, "also needs update_belief"),
        (Paid, {"update_belief": HINTED["update_belief"]}, "also needs prior_belief"),
        (Paid, HINTED | {"prior_belief": lambda self: [1.0]}, "prior_belief must give numbers"),
        (CompiledPaid, HINTED | {"prior_belief": lambda self: [1.0]}, "prior_belief must give numbers"),
        (Paid, {"describe_task": lambda self, task: "left"}, "describe_task must give numbers"),
        (Paid, {"describe_task": lambda self, task: {"pay": task}}, "describe_task must give numbers"),
        (Paid, HINTED | {"update_belief": lambda *_: None}, "update_belief must give numbers"),
        (Paid, HINTED | {"update_belief": lambda *_: [1, 2]}, "an array of the same size"),
        (CompiledPaid, HINTED | {"update_belief": lambda *_: [1, 2]}, "shape of prior_belief"),
    ],
)
def test_a_mistake_in_a_family_is_named(base, members, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.evaluate(idle, variant(base, **members), episodes=1)


def test_a_compiled_family_without_a_space_is_called_by_its_own_name():
    members = {name: getattr(CompiledPaid, name) for name in ("sample_task", "set_task", "reset", "step")}
    with pytest.raises(sf.SurefootError, match="Mine has no observation_space"):
        source_of(type("Mine", (sf.Env,), members))


def test_looking_a_family_over_leaves_an_instance_its_methods():
    family = Paid()
    source_of(family)
    assert "sample_task" not in vars(family)


@pytest.mark.parametrize("base", [CompiledPaid, Paid])
def test_methods_of_another_convention_make_no_family_and_that_is_said(base):
    other = variant(base, sample_task=lambda self: 1.0, pay=1.0, episode=0)
    with pytest.warns(UserWarning, match="sample_task does not take one argument"):
        assert source_of(other).spec.tasks is None


def test_tasks_may_be_objects_that_cannot_be_compared():
    class Opaque:
        def __init__(self, rng):
            self.pay = rng.uniform()

    assert source_of(with_tasks(Paid, Opaque, lambda task: task.pay)).spec.tasks.trial_episodes == 3


@pytest.mark.parametrize("algorithm", [sf.MAML, sf.VariBAD])
@pytest.mark.parametrize("env", ["CartPole-v1", "surefoot/CartPole"])
def test_training_without_tasks_shows_the_two_methods_to_add(algorithm, env):
    with pytest.raises(sf.SurefootError, match=r"(?s)def sample_task\(self, rng\).*def set_task\(self, task\)"):
        sf.train(algorithm(), env, steps=1, progress=False)


def test_adapting_without_tasks_shows_the_two_methods_to_add():
    policy = sf.Policy(sf.MAML(hidden_sizes=()).init_model(source_of(Paid).spec, jax.random.key(0)))
    with pytest.raises(sf.SurefootError, match=r"(?s)adapt needs a family.*def sample_task.*def set_task"):
        sf.adapt(policy, "CartPole-v1")


def test_a_vector_of_families_is_told_why_it_has_no_tasks():
    vector = gymnasium.vector.SyncVectorEnv([variant(Paid, pay=1.0, episode=0)] * 2)
    with contextlib.closing(vector), pytest.raises(sf.SurefootError, match="vector environment"):
        sf.evaluate(idle, vector, task=1.0)


@pytest.mark.parametrize("base", [CompiledPaid, Paid])
def test_a_cost_function_keeps_a_family_whole(base):
    env = variant(base, eval_tasks=[1.0], **HINTED)
    assert resolve(env, {}, cost=lambda *_: 0.0)[1].spec.tasks == source_of(env).spec.tasks is not None
