"""Recording a video of an episode."""

import contextlib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from surefoot.envs.python.contract import close_env
from surefoot.envs.python_sources import InstanceSource
from surefoot.envs.resolve import resolve
from surefoot.envs.sources import Source
from surefoot.errors import SettingError, SurefootError, import_extra
from surefoot.evaluation.trace import PlayedStep
from surefoot.storage.files import writing

_HOW = (
    "It needs a single Python environment that takes render_mode='rgb_array', and whose render() then gives an image."
)


class VideoRecorder(contextlib.AbstractContextManager["VideoRecorder"]):
    """Records the steps of one episode, and writes them on exit. `source` is the one environment that it renders."""

    def __init__(
        self, path: Path, env: Any, source: Source, kwargs: Mapping[str, Any], *, raw_observations: bool
    ) -> None:
        self._path, self._owned = path.absolute(), not source.shared
        self._imageio = import_extra("imageio.v2", extra="video", needed_by="A video")
        if path.suffix.lower() == ".mp4":
            import_extra("imageio_ffmpeg", extra="video", needed_by="An MP4 video")
        if source.shared and source.env is not None:
            self._env = source.env
        elif source.is_local_factory:
            try:
                drawing = resolve(env, {**kwargs, "render_mode": "rgb_array"}, raw_observations=raw_observations)[1]
            except SurefootError:  # It takes no render_mode, but may render all the same.
                drawing = source
            self._env = drawing.factory()
        else:
            raise SettingError(f"This environment cannot be filmed. {_HOW}", "video")
        self.source = InstanceSource(self._env, ())
        self._partial = self._path.with_name(f".partial-{self._path.name}")
        self._writer: Any = None

    def add(self, step: PlayedStep) -> None:
        # After an episode's last step the environment already shows the next one's start.
        if self._writer is None or not (step.records.terminated[0] or step.records.truncated[0]):
            self._shoot()

    def __exit__(self, failure: object, *_: object) -> None:
        with writing(self._path):
            try:
                if self._writer is not None:
                    self._writer.close()
                if failure is None:
                    self._partial.replace(self._path)
            finally:
                self._partial.unlink(missing_ok=True)
                if self._owned:
                    close_env(self._env)

    def _shoot(self) -> None:
        try:
            frame = self._env.render()
        except (AttributeError, NotImplementedError):
            frame = None
        except gymnasium.error.DependencyNotInstalled as error:
            raise SurefootError(f"The environment cannot draw: {error}") from None
        if np.ndim(frame) != 3:
            raise SettingError(f"The environment drew nothing. {_HOW}", "video")
        with writing(self._path):
            if self._writer is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                rate = getattr(self._env, "metadata", {}).get("render_fps") or 30
                is_gif = self._path.suffix.lower() == ".gif"
                options = {"duration": 1000 / rate, "loop": 0} if is_gif else {"fps": rate, "macro_block_size": 2}
                self._writer = self._imageio.get_writer(self._partial, **options)
            with warnings.catch_warnings():  # JAX warns of every fork, but this one at once execs ffmpeg.
                warnings.filterwarnings("ignore", r"os\.fork")
                self._writer.append_data(np.asarray(frame, np.uint8))
