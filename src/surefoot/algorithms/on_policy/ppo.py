"""Proximal policy optimisation."""

from typing import final

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.on_policy.proximal import AbstractProximal


@final
class PPO(AbstractProximal):
    """Proximal policy optimisation: several epochs on each batch, held near the old policy by a clip or a penalty.

    Schulman et al. (2017).
    """

    gamma: words.Gamma = 0.995
