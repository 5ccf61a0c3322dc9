"""Showing episodes in a window."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.runs.environments import Env, make_env
from sb3_ext.runs.episode_monitor import Viewer
from sb3_ext.runs.video import has_display, render_frame


class _ClosedError(Exception):
    """The user has closed the window."""


class _Window:
    """Gymnasium's ``HumanRendering`` does the same, but its window cannot be closed."""

    render_mode = "rgb_array"

    def __init__(self, title: str) -> None:
        import pygame

        self._title, self._clock = title, pygame.time.Clock()

    def capture(self, env: Env, step: int) -> None:
        import pygame

        picture = pygame.surfarray.make_surface(render_frame(env)[..., :3].swapaxes(0, 1))
        if (screen := pygame.display.get_surface()) is None or screen.get_size() != picture.get_size():
            screen = pygame.display.set_mode(picture.get_size())
            pygame.display.set_caption(self._title)
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise _ClosedError
        screen.blit(picture, (0, 0))
        pygame.display.flip()
        self._clock.tick(env.metadata.get("render_fps") or 30)


class _OwnWindow:
    """For an env that only draws by itself. Many do so in ``render`` alone, and not at each step."""

    render_mode = "human"

    def capture(self, env: Env, step: int) -> None:
        env.render()


@contextmanager
def showing(config: Config) -> Iterator[Viewer]:
    """Yield a viewer. Closing its window ends the block."""
    if not has_display() and "SDL_VIDEODRIVER" not in os.environ:
        raise UsageError(
            "There is no display to open a window on. Record a video in its place: `sb3-ext video RUN`, or "
            "agent.record_video('agent.mp4') from Python."
        )
    with closing(make_env(config.for_evaluation())) as env:
        modes = env.metadata.get("render_modes", ())
    if "rgb_array" not in modes:
        if "human" not in modes:
            raise UsageError(f"{config.env_id} cannot be shown. Give it the render mode 'rgb_array' or 'human'.")
        yield _OwnWindow()
        return
    if find_spec("pygame") is None:
        raise UsageError("A window needs pygame: pip install 'sb3-ext[video]'")
    try:
        with suppress(_ClosedError):
            yield _Window(config.env_id)
    finally:
        sys.modules["pygame"].display.quit()
