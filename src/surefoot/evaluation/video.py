"""Recording a video of an episode."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import gymnasium
import numpy as np

from surefoot.envs.python.contract import close_env
from surefoot.envs.python_sources import InstanceSource
from surefoot.envs.resolve import resolve
from surefoot.envs.simulator import Records
from surefoot.envs.sources import Source
from surefoot.errors import SettingError, SurefootError, import_extra
from surefoot.storage.files import writing

_FORMATS = (".mp4", ".gif")
_HOW = (
    "It needs a single Python environment that takes render_mode='rgb_array', and whose render() then gives an image."
)


class VideoRecorder(contextlib.AbstractContextManager["VideoRecorder"]):
    """Records an evaluation through the interface of a `Trace`. `source` is the one environment that it renders."""

    def __init__(
        self, path: Path, env: Any, source: Source, kwargs: Mapping[str, Any], *, raw_observations: bool
    ) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise SettingError(f"video must end in {' or '.join(_FORMATS)}, but it is {str(path)!r}.", "video")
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
        self._partial, self._writer = self._path.with_name(f".partial-{self._path.name}"), list[Any]()

    def add(
        self,
        episodes: range,
        step: int,
        playing: np.ndarray,
        observation: Sequence[np.ndarray],
        action: Sequence[np.ndarray],
        records: Records,
        *,
        cut: np.ndarray,
    ) -> None:
        # After an episode's last step the environment already shows the next one's start.
        if not self._writer or not (records.terminated[0] or records.truncated[0]):
            self._shoot()

    def end_wave(self) -> None:
        """Do nothing: a video has a single episode, and is written on exit."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with writing(self._path):
            try:
                for writer in self._writer:
                    writer.close()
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
            if not self._writer:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                rate = getattr(self._env, "metadata", {}).get("render_fps") or 30
                is_gif = self._path.suffix.lower() == ".gif"
                options = {"duration": 1000 / rate, "loop": 0} if is_gif else {"fps": rate, "macro_block_size": 2}
                self._writer.append(self._imageio.get_writer(self._partial, **options))
            with warnings.catch_warnings():  # JAX warns of every fork, but this one at once execs ffmpeg.
                warnings.filterwarnings("ignore", r"os\.fork")
                self._writer[0].append_data(np.asarray(frame, np.uint8))
