"""The tasks that ship, as `surefoot/Name-vN`."""

TASKS = {
    "surefoot/CartPole-v0": "surefoot.envs.tasks.cartpole:CartPole",
    "surefoot/Pendulum-v0": "surefoot.envs.tasks.pendulum:Pendulum",
    "surefoot/Recall-v0": "surefoot.envs.tasks.recall:Recall",
    "surefoot/PointCircle-v0": "surefoot.envs.tasks.point_circle:PointCircle",
    "surefoot/BitFlip-v0": "surefoot.envs.tasks.bit_flip:BitFlip",
    "surefoot/Rover-v0": "surefoot.envs.tasks.rover:Rover",
    "surefoot/Navigation2D-v0": "surefoot.envs.tasks.points:Navigation2D",
    "surefoot/Bandit-v0": "surefoot.envs.tasks.tabular:Bandit",
    "surefoot/TabularMDP-v0": "surefoot.envs.tasks.tabular:TabularMDP",
    "surefoot/GridGoal-v0": "surefoot.envs.tasks.grid_goal:GridGoal",
    "surefoot/SparsePoint-v0": "surefoot.envs.tasks.points:SparsePoint",
    "surefoot/HalfCheetahDirection-v0": "surefoot.envs.tasks.cheetah:HalfCheetahDirection",
    "surefoot/HalfCheetahTargetSpeed-v0": "surefoot.envs.tasks.cheetah:HalfCheetahTargetSpeed",
    "surefoot/HopperVelocity-v0": "surefoot.envs.tasks.velocity:hopper",
    "surefoot/HalfCheetahVelocity-v0": "surefoot.envs.tasks.velocity:half_cheetah",
    "surefoot/Walker2dVelocity-v0": "surefoot.envs.tasks.velocity:walker",
    "surefoot/SwimmerVelocity-v0": "surefoot.envs.tasks.velocity:swimmer",
    "surefoot/AntVelocity-v0": "surefoot.envs.tasks.velocity:ant",
    "surefoot/HumanoidVelocity-v0": "surefoot.envs.tasks.velocity:humanoid",
}
