import surefoot as sf
from surefoot.algorithms import registry


def test_every_public_name_loads_and_no_other_does():
    assert all(getattr(sf, name).__name__.removeprefix("surefoot.") == name for name in sf.__all__)
    assert set(" ".join(sf._HOMES.values()).split()) <= set(sf.__all__)
    assert not hasattr(sf, "Trainer")


def test_every_algorithm_that_ships_is_public():
    for name in registry.ALGORITHMS:
        cls = registry.shipped(name)
        assert getattr(sf.graph if name == "walker" else sf, cls.__name__) is cls
