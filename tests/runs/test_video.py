import imageio.v2 as imageio
import numpy as np
import pytest

import surefoot as sf
from tests.runs.toys import Walk


class Drawn(Walk):
    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.full((15, 21, 3), 30 * self.time, np.uint8) if self.render_mode == "rgb_array" else None


@pytest.mark.parametrize("name", ["walk.gif", "walk.mp4"])
def test_a_video_is_the_first_episode_and_changes_no_score(name, tmp_path):
    score = sf.evaluate(lambda _: 0, Drawn, episodes=3, video=tmp_path / "new" / name)
    frames = imageio.mimread(tmp_path / "new" / name)
    assert [frame[5, 5, 0] for frame in frames] == pytest.approx([30, 60, 90, 120, 150, 180], abs=4)
    assert score.returns.tolist() == [7] * 3
    assert [path.name for path in (tmp_path / "new").iterdir()] == [name]


@pytest.mark.parametrize(
    ("env", "name", "message"),
    [
        (Walk, "a.gif", "drew nothing"),
        (Drawn(), "a.gif", "drew nothing"),
        ("surefoot/CartPole", "a.gif", "cannot be filmed"),
        (Drawn, "a.avi", ".mp4 or .gif"),
    ],
)
def test_what_cannot_be_filmed_leaves_no_file(env, name, message, tmp_path):
    with pytest.raises(sf.SurefootError, match=message):
        sf.evaluate(lambda _: 0, env, video=tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_a_cost_function_does_not_hide_the_picture(tmp_path):
    sf.evaluate(lambda _: 0, Drawn(render_mode="rgb_array"), cost=lambda *_: 1.0, video=tmp_path / "a.gif")
    assert len(imageio.mimread(tmp_path / "a.gif")) == 6
