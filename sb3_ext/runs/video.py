"""Recording episodes as mp4 or gif, with no display."""

import math
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from sb3_ext._errors import UsageError, as_usage_error
from sb3_ext._files import temp_path_for
from sb3_ext.runs.environments import Env

_MAX_FPS = {".mp4": 60, ".gif": 25}
_ENCODING = {
    # Browsers play H.264 only in the yuv420p pixel format, which needs an even width and height.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -pix_fmt yuv420p -movflags +faststart -f mp4",
    ".gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1 -f gif",
}
_ADVICE = "pip install 'sb3-ext[video]' brings what Gymnasium's own envs need."
_MUJOCO_ADVICE = "With no display, MuJoCo needs EGL (Debian's libegl1), or OSMesa (libosmesa6) and MUJOCO_GL=osmesa."


class NoVideoError(UsageError):
    """This env, or this installation, cannot record a video. The message says what would make it possible."""


class VideoWriter:
    """Pipes each frame to ffmpeg as it is rendered, so that a long episode takes no memory."""

    render_mode = "rgb_array"

    def __init__(self, draft: Path, suffix: str) -> None:
        self._draft, self._suffix = draft, suffix
        self._ffmpeg: subprocess.Popen[bytes] | None = None

    def capture(self, env: Env, step: int) -> None:
        """Add the env's frame at this step of an episode, unless it must be skipped to limit the frame rate."""
        fps = env.metadata.get("render_fps") or 30
        stride = math.ceil(fps / _MAX_FPS[self._suffix])
        if step % stride:
            return
        frame = render_frame(env)
        if self._ffmpeg is None:
            self._shape, self._ffmpeg = frame.shape, self._start(fps / stride, *frame.shape[:2])
        if frame.shape != self._shape:
            raise NoVideoError(f"The env's frames changed in shape, from {self._shape} to {frame.shape}.")
        try:
            self._ffmpeg.stdin.write(frame[..., :3].astype(np.uint8).tobytes())  # type: ignore[union-attr]
        except BrokenPipeError:
            self.finish()

    def _start(self, fps: float, height: int, width: int) -> "subprocess.Popen[bytes]":
        from imageio_ffmpeg import get_ffmpeg_exe

        source = f"-v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
        try:
            command = [get_ffmpeg_exe(), *source.split(), *_ENCODING[self._suffix].split(), f"file:{self._draft}"]
            return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
        except (RuntimeError, OSError) as error:
            raise NoVideoError(f"ffmpeg cannot be run: {error}") from error

    def finish(self) -> None:
        assert self._ffmpeg is not None
        _, stderr = self._ffmpeg.communicate()
        if self._ffmpeg.returncode:
            raise NoVideoError(f"ffmpeg could not write the video: {stderr.decode(errors='replace').strip()}")

    def abort(self) -> None:
        if self._ffmpeg is not None and self._ffmpeg.returncode is None:
            self._ffmpeg.kill()
            with suppress(OSError):
                self._ffmpeg.communicate()


def render_frame(env: Env) -> np.ndarray:
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise NoVideoError("The env cannot be recorded. Give it the render mode 'rgb_array'.")
    try:
        with as_usage_error(lambda _: "The env cannot be rendered", Exception):
            rendered = env.render()
    except UsageError as error:
        advice = _MUJOCO_ADVICE if "mujoco" in type(env.unwrapped).__module__ else _ADVICE
        raise NoVideoError(f"{error}\n{advice}") from error
    frame = np.asarray(rendered)
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
        raise NoVideoError(f"render() must give integers as (height, width, 3), not {frame.dtype} {frame.shape}.")
    return frame


@contextmanager
def writing_video(path: Path) -> Iterator[VideoWriter]:
    """Yield a writer, whose file appears only when the block ends without an error."""
    if (suffix := path.suffix.lower()) not in _ENCODING:
        raise UsageError(f"A video's name must end in .mp4 or .gif; got {path}.")
    if find_spec("imageio_ffmpeg") is None:
        raise NoVideoError("A video needs ffmpeg: pip install 'sb3-ext[video]'")
    if path.is_dir():
        raise UsageError(f"{path} is a folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    video = VideoWriter(draft := temp_path_for(path), suffix)
    try:
        with _headless():
            yield video
        video.finish()
        draft.replace(path)
    finally:
        video.abort()
        draft.unlink(missing_ok=True)


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


@contextmanager
def _headless() -> Iterator[None]:
    """Let pygame and MuJoCo render with no display, unless the user has chosen their drivers."""
    wanted = {"SDL_AUDIODRIVER": "dummy", "SDL_VIDEODRIVER": "dummy"}
    if not has_display():
        wanted["MUJOCO_GL"] = "egl"
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
