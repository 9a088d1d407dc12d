import surefoot as sf
from surefoot.algorithms import registry


def test_every_public_name_loads_and_no_other_does():
    assert all(getattr(sf, name).__name__ == name for name in sf.__all__)
    assert sorted(sf.__all__) == sorted(name for names in sf._HOMES.values() for name in names)
    assert not hasattr(sf, "Trainer")


def test_every_algorithm_that_ships_is_public():
    assert all(getattr(sf, cls.__name__) is cls for cls in map(registry.shipped, registry.ALGORITHMS))
