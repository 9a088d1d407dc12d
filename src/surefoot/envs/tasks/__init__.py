"""The tasks that ship, as `surefoot/Name-vN`."""

TASKS = {
    "surefoot/CartPole-v0": "surefoot.envs.tasks.cartpole:CartPole",
    "surefoot/Pendulum-v0": "surefoot.envs.tasks.pendulum:Pendulum",
    "surefoot/Recall-v0": "surefoot.envs.tasks.recall:Recall",
}
