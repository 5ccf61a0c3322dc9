"""Recording episodes as mp4 or gif, with no display."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from sb3_ext._errors import UsageError, blaming_input
from sb3_ext._files import draft_of
from sb3_ext.runs.environments import Env

_MOST_FRAMES_A_SECOND = {".mp4": 60, ".gif": 25}
_ENCODING = {
    # H.264 in the one pixel format that browsers play, which needs even sides.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -pix_fmt yuv420p -movflags +faststart -f mp4",
    ".gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1 -f gif",
}


class NoVideoError(UsageError):
    """This env, or this installation, cannot be filmed. The message says how it could."""


class Film:
    """Hands each frame to ffmpeg as it comes, so that a long episode takes no memory."""

    def __init__(self, draft: Path, suffix: str) -> None:
        self._draft, self._suffix = draft, suffix
        self._ffmpeg: subprocess.Popen[bytes] | None = None

    def camera(self, env: Env, is_over: Callable[[], bool]) -> Env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise NoVideoError("The env cannot be filmed. Give it the render mode 'rgb_array'.")
        rate = env.metadata.get("render_fps") or 30
        stride = int(np.ceil(rate / _MOST_FRAMES_A_SECOND[self._suffix]))
        self._rate = rate / stride
        return _Camera(env, self, stride, is_over)

    def add(self, frame: Any) -> None:
        frame = np.asarray(frame)
        if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
            raise NoVideoError(f"render() must give integers as (height, width, 3), not {frame.dtype} {frame.shape}.")
        if self._ffmpeg is None:
            self._shape, self._ffmpeg = frame.shape, self._start(*frame.shape[:2])
        if frame.shape != self._shape:
            raise NoVideoError(f"The env's frames changed in shape, from {self._shape} to {frame.shape}.")
        try:
            self._ffmpeg.stdin.write(frame[..., :3].astype(np.uint8).tobytes())  # type: ignore[union-attr]
        except BrokenPipeError:
            self.finish()

    def _start(self, height: int, width: int) -> "subprocess.Popen[bytes]":
        from imageio_ffmpeg import get_ffmpeg_exe

        source = f"-v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self._rate} -i -"
        try:
            command = [get_ffmpeg_exe(), *source.split(), *_ENCODING[self._suffix].split(), f"file:{self._draft}"]
            return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
        except (RuntimeError, OSError) as error:
            raise NoVideoError(f"ffmpeg cannot be run: {error}") from error

    def finish(self) -> None:
        assert self._ffmpeg is not None
        _, complaints = self._ffmpeg.communicate()
        if self._ffmpeg.returncode:
            raise NoVideoError(f"ffmpeg could not write the video: {complaints.decode(errors='replace').strip()}")

    def abandon(self) -> None:
        if self._ffmpeg is not None and self._ffmpeg.returncode is None:
            self._ffmpeg.kill()
            with suppress(OSError):
                self._ffmpeg.communicate()


class _Camera(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, film: Film, stride: int, is_over: Callable[[], bool]) -> None:
        super().__init__(env)
        self._film, self._stride, self._is_over, self._steps = film, stride, is_over, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        start, self._steps = self.env.reset(seed=seed, options=options), 0
        self._shoot()
        return start

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome, self._steps = self.env.step(action), self._steps + 1
        self._shoot()
        return outcome

    def _shoot(self) -> None:
        if self._steps % self._stride or self._is_over():
            return
        try:
            with blaming_input(lambda _: "The env cannot be rendered", Exception):
                frame = self.env.render()
        except UsageError as error:
            raise NoVideoError(f"{error}\n{_advice(self.env)}") from error
        self._film.add(frame)


def _advice(env: Env) -> str:
    if "mujoco" in type(env.unwrapped).__module__:
        return "With no display, MuJoCo needs EGL (Debian's libegl1), or OSMesa (libosmesa6) and MUJOCO_GL=osmesa."
    return "pip install 'sb3-ext[video]' brings what Gymnasium's own envs need."


@contextmanager
def filming(path: Path) -> Iterator[Film]:
    """The file appears when the block ends without an error."""
    if (suffix := path.suffix.lower()) not in _ENCODING:
        raise UsageError(f"A video's name must end in .mp4 or .gif; got {path}.")
    if find_spec("imageio_ffmpeg") is None:
        raise NoVideoError("A video needs ffmpeg: pip install 'sb3-ext[video]'")
    if path.is_dir():
        raise UsageError(f"{path} is a folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    film = Film(draft := draft_of(path), suffix)
    try:
        with _headless():
            yield film
        film.finish()
        draft.replace(path)
    finally:
        film.abandon()
        draft.unlink(missing_ok=True)


@contextmanager
def _headless() -> Iterator[None]:
    wanted = {"SDL_AUDIODRIVER": "dummy", "SDL_VIDEODRIVER": "dummy"}
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        wanted["MUJOCO_GL"] = "egl"
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
