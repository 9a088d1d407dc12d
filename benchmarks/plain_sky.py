"""SafetyPointGoal1 under a plain sky, for the workers of safety_gymnasium_goal.py.

Each reset decodes six large pictures of the sky, which takes longer than all of the episode's steps. Nothing
observes them, so the steps are bit for bit those of the task as it ships.
"""

import types

import gymnasium
import yaml
from safety_gymnasium import world


def _assets(file, **options):
    assets = yaml.load(file, **options)
    assets["textures"]["skybox"] = {"@type": "skybox", "@builtin": "flat", "@width": 8, "@height": 8}
    return assets


def point_goal():
    world.yaml = types.SimpleNamespace(load=_assets, FullLoader=yaml.FullLoader)
    return gymnasium.make("SafetyPointGoal1Gymnasium-v0")
