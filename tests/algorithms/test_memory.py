import pytest

import surefoot as sf
from surefoot.settings import applicable

SMALL = {"batch_steps": 512, "hidden_sizes": (16,), "memory_size": 16, "sequence_length": 8, "critic_epochs": 2}
FAST_PPO = {"epochs": 4, "learning_rate": 3e-3}


@pytest.mark.parametrize(
    ("algorithm", "low", "high"),
    [
        (sf.PPO(**SMALL, **FAST_PPO, recurrent=True), 0.99, 1),
        (sf.TRPO(**SMALL, recurrent=True), 0.99, 1),
        (applicable(sf.PPO, **SMALL, **FAST_PPO), 0.15, 0.35),
    ],
    ids=["recurrent-ppo", "recurrent-trpo", "memoryless-ppo"],
)
@pytest.mark.exhaustive
def test_recall_takes_memory(algorithm, low, high):
    run = sf.train(
        algorithm, "surefoot/Recall", env_kwargs={"delay": 3}, steps=40_000, eval_episodes=256, progress=False
    )
    assert low <= run.score.success_rate <= high
