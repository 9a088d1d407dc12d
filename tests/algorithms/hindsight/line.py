"""A batch of walks along a line, and HTRPO's equations for it as plain loops."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.batch import Episode, Transition, View
from surefoot.envs.goals import Goals
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.experience.rollout import Rollout
from surefoot.maths.moments import Moments
from surefoot.settings import applicable
from tests.algorithms.off_policy.learners import run
from tests.experience.walk import scrambled

TIME, GAMMA, MOMENT = 4, 0.8, 0.7
WALKS = [(5, [0, 1, 2, 1, 0], False), (3, [1, 2, 3], True), (4, [2, 2, 1], True), (4, [0, -1, 0, 1, 2], False)]
"""The real goal, the cells passed, and whether it terminated: the second at its goal, the third for another reason."""
LINGERING = [*WALKS, (4, [0, 1, 1, 2, 2], False)]
REACHED = [-1, 1, 2, 3]
"""Only walks that began at 0 came to 0."""
CELL = spaces.Box(-9, 9, (1,))
OBSERVATIONS = Space.of(spaces.Dict(achieved_goal=CELL, desired_goal=CELL), "observation")
CHOICES = EnvSpec(OBSERVATIONS, Space.of(spaces.Discrete(3), "action"), masked=True)
NUMBERS = EnvSpec(OBSERVATIONS, Space.of(spaces.Box(-1, 1, (1,)), "action"))
PLAIN = {
    "gamma": GAMMA,
    "reward": "arrival",
    "goals": None,
    "goal_filter": False,
    "skip_connection": False,
    "goal_resolution": 0.01,
    "keep_original": False,
    "weighting": "per-decision",
    "sample_steps": None,
    "method": "trust-region",
    "divergence": "quadratic",
    "cg_damping": 0.01,
    "fisher_fraction": 1.0,
    "entropy_weight": 0.0,
    "barrier_weight": 0.125,
    "hidden_sizes": (2,),
    "activation": "tanh",
    "normalise_observations": True,
    "relative_goals": False,
    "critic": True,
    "critic_epochs": 1,
    "minibatch_size": None,
}


def goals_that(end):
    """Goals that end an episode, that do not, or with None that do not say."""

    def goal_reward_fn(achieved, desired, info):
        there = (achieved == desired)[:, 0].astype(float)
        return jnp.stack([there - 1, 0 * there, there * (np.nan if end is None else end)])

    return Goals(CHOICES, goal_reward_fn)


GOALS = goals_that(end=True)


def htrpo(**settings):
    return applicable(sf.HTRPO, **PLAIN | settings)


def learner_for(algorithm, spec=CHOICES):
    """Random weights, running moments that all equal MOMENT, and optimisers at rest."""

    def used(node):
        return jax.tree.map(lambda leaf: np.full_like(leaf, MOMENT), node) if isinstance(node, Moments) else node

    learner = jax.eval_shape(lambda: algorithm.init_learner(spec, jax.random.key(0)))
    learner = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), learner)
    model = jax.tree.map(used, scrambled(learner.model, seed=1), is_leaf=lambda node: isinstance(node, Moments))
    return dataclasses.replace(learner, model=model)


def rollout_of(walks=WALKS, spec=CHOICES, padding=0):
    """An action is its move plus 1. In cell 2 a mask forbids one other. Steps not taken hold `padding`."""
    table = np.full((TIME, len(walks), 3), float(padding))
    valid, terminated = np.zeros((2, TIME, len(walks)), bool)
    for i, (goal, cells, ended) in enumerate(walks):
        for t in range(len(cells) - 1):
            table[t, i], valid[t, i] = (cells[t], cells[t + 1], goal), True
        terminated[t, i] = ended
    before, after, goal = np.split(table, 3, axis=-1)
    action = np.where(valid[..., None], after - before + 1, padding % 3)
    mask = valid[..., None] & ((before != 2) | (np.arange(3) != (action + 1) % 3))
    reward = (after == goal)[..., 0] - 1.0
    taken = Transition((after, goal), reward, after, after, terminated, ~valid, valid, Episode(reward, valid, after))
    view = View((before, goal), mask if spec.masked else None)
    return Rollout(view, np.zeros_like(valid), None, (action.astype(int if spec.masked else float),), taken)


def _outputs(network, cell, goal):
    return run(network, (np.array([cell, goal]) - MOMENT) / (np.sqrt(MOMENT) + 1e-6 * MOMENT + 1e-8))


def value(critic, cell, goal):
    return critic.targets.mean + np.sqrt(MOMENT + (0.1 * MOMENT) ** 2) * _outputs(critic, cell, goal)[0]


def policy(actor, cell, goal, action):
    """The action's log-probability, the entropy, and the log-probabilities of the choices that are allowed."""
    outputs = _outputs(actor, cell, goal)
    if actor.log_std is not None:
        constant = actor.log_std[0] + np.log(2 * np.pi) / 2
        mean = np.tanh(outputs[0]) if actor.bounded_mean else outputs[0]
        return -(((action - mean) / np.exp(actor.log_std[0])) ** 2) / 2 - constant, constant + 0.5, None
    allowed = [other for other in range(3) if cell != 2 or other != (action + 1) % 3]
    logs = outputs - np.log(np.exp(outputs[allowed]).sum())
    return logs[action], -np.exp(logs[allowed]) @ logs[allowed], logs[allowed]


def _pair(algorithm, model, walk, goal, goals_end):
    real_goal, cells, ended = walk
    steps, product = [], 1.0
    for t in range(len(cells) - 1):
        cell, after = cells[t : t + 2]
        action, arrived = after - cell + 1, after == goal
        product *= np.exp(policy(model.actor, cell, goal, action)[0] - policy(model.actor, cell, real_goal, action)[0])
        stopped = ended and t == len(cells) - 2 and not (goals_end and after == real_goal)
        reward, final = arrived - 1, arrived or stopped
        if algorithm.reward == "arrival":
            reward, final = arrived * (TIME - t), final or t == TIME - 1
        if algorithm.reward == "staying":
            reward, final = float(arrived), (arrived and goals_end) or stopped
        seen = {"t": t, "cell": cell, "after": after, "goal": goal, "action": action}
        steps.append(types.SimpleNamespace(**seen, reward=reward, final=final, w=product))
        if final:
            break
    if algorithm.weighting == "whole-episode":
        for step in steps:
            step.w = product
    return steps


def slow_pairs(algorithm, model, walks=WALKS, goals_end=True):
    """Each pair's steps, with their weight `w` and the `signal` that multiplies γᵗ·ρ in the surrogate."""
    pairs = []
    for goal in REACHED if algorithm.goals != 0 else []:
        own = [_pair(algorithm, model, walk, goal, goals_end) for walk in walks if walk[1][0] != goal]
        totals = [sum(pair[t].w for pair in own if t < len(pair)) for t in range(TIME)]
        for step in steps_of(own):
            step.w /= 1 if algorithm.weighting == "unnormalised" else totals[step.t]
        pairs += own
    if algorithm.keep_original:
        pairs += [_pair(algorithm, model, walk, walk[0], goals_end) for walk in walks]
    steps = steps_of(pairs)
    if model.critic is None:
        for pair in pairs:
            for step in pair:
                step.signal = sum(GAMMA**k * later.w * later.reward for k, later in enumerate(pair[step.t :]))
        return pairs
    for step in steps:
        step.target = step.reward + (not step.final) * GAMMA * value(model.critic, step.after, step.goal)
    errors = np.array([step.target - value(model.critic, step.cell, step.goal) for step in steps])
    for step, advantage in zip(steps, (errors - errors.mean()) / errors.std(), strict=True):
        step.signal = step.w * advantage
    return pairs


def steps_of(pairs):
    return [step for pair in pairs for step in pair]


def slow_gain_and_kl(algorithm, pairs, old, new):
    """Both are means by γᵗ·w."""
    gain = kl = mass = 0.0
    for step in steps_of(pairs):
        before, after = (policy(actor, step.cell, step.goal, step.action) for actor in (old, new))
        discount, fall = GAMMA**step.t, before[0] - after[0]
        gain += discount * (np.expm1(-fall) * step.signal + algorithm.entropy_weight * step.w * (after[1] - before[1]))
        if before[2] is not None:
            gain += discount * algorithm.barrier_weight * step.w * (after[2].mean() - before[2].mean())
        if algorithm.divergence == "exact":
            kl += discount * step.w * np.exp(before[2]) @ (before[2] - after[2])
        else:
            kl += discount * step.w * (fall if algorithm.divergence == "sampled" else fall**2 / 2)
        mass += discount * step.w
    return gain / mass, kl / mass


def moved(actor, change):
    leaves, structure = jax.tree.flatten(actor)
    parts = np.split(change, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return structure.unflatten(leaf + part.reshape(leaf.shape) for leaf, part in zip(leaves, parts, strict=True))
