import pytest

from surefoot.envs.compiled_source import CompiledSource
from surefoot.training import placement
from surefoot.training.programs.single import Program

PROGRAMS, SIMULATORS = {}, {}


@pytest.fixture(scope="module", autouse=True)
def compile_once():
    """These tests start the same few runs hundreds of times. On a compiled task a program holds no state, so they
    share programs. Tests in other processes show that nothing rests on that."""

    def identity(env):
        return type(env), repr(vars(env))

    def program(algorithm, envs, horizon):
        if not envs.compiled or getattr(algorithm, "estimator", None):
            return Program(algorithm, envs, horizon)
        key = repr(algorithm), identity(envs.source.env), envs.spec, envs.num_envs, horizon
        if key not in PROGRAMS:
            PROGRAMS[key] = Program(algorithm, envs, horizon)
        return PROGRAMS[key]

    def simulator(source, need, open_=CompiledSource.open):
        key = identity(source.env), source.spec, need.size
        if key not in SIMULATORS:
            SIMULATORS[key] = open_(source, need)
        return SIMULATORS[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(placement, "Program", program)
        patch.setattr(CompiledSource, "open", simulator)
        yield
