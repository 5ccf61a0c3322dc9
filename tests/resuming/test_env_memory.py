"""A resume is called exact only if all that the env remembers from earlier episodes is back."""

import itertools
import os
import pickle
import random
import re
import signal
import sys
import time
import weakref
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper

from sb3_ext import Restorable, learn_resumably
from sb3_ext.resuming import env_memory
from sb3_ext.resuming.env_values import digest
from sb3_ext.resuming.store import Store
from tests.support.algorithms import DUAL_CLIP, Calling, assert_identical, learned_state
from tests.support.registered import Paying

EPISODES = 0
DRAWS = itertools.count()


def stop(model):
    def at_step_32(self):
        if self.num_timesteps == 32:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        learn_resumably(model, 64, "checkpoints", Calling(rollout_end=at_step_32))


def resume(model):
    return learned_state(learn_resumably(model, 64, "checkpoints"))


class Curriculum(Paying):
    """Pays more from its tenth episode on, which the episode of the checkpoint, its seventh, does not show."""

    episodes_of_all = 0

    def __init__(self, memory, count):
        super().__init__()
        self.memory, self._count = memory, count

    def reset(self, **kwargs):
        self.reward = 1.0 if self._count(self) < 10 else 5.0
        return super().reset(**kwargs)


@dataclass(slots=True)
class Slotted:
    count: int = 0


def in_attribute(owner, name="count"):
    setattr(owner, name, getattr(owner, name) + 1)
    return getattr(owner, name)


def in_global(_):
    global EPISODES
    EPISODES += 1
    return EPISODES


def in_closure():
    count = 0

    def counter(_):
        nonlocal count
        count += 1
        return count

    return counter


def in_generator(draw):
    return lambda env: (draw(env.memory), in_attribute(env, "steps_ever") >= 50 and draw(env.memory) * 20)[1]


class Aliasing(Paying):
    """Takes a reference into its memory at a reset, and writes through it at each step."""

    def __init__(self, memory):
        super().__init__()
        self.memory = memory

    def reset(self, **kwargs):
        self.reward, self.part = 1.0 if self.memory[1][0] < 45 else 5.0, self.memory[1]
        return super().reset(**kwargs)

    def step(self, action):
        self.part[0] += 1
        return super().step(action)


class RandomLevel(Paying):
    def __init__(self):
        super().__init__()
        self.memory = int(np.random.default_rng(next(DRAWS)).integers(10**9))


RESTORED = {
    "shared list": lambda: Aliasing([[0], [0]]),
    "shared dict": lambda: Aliasing({1: {0: 0}}),
    "view of an array": lambda: Aliasing(np.zeros((2, 2))),
    "long list": lambda: Curriculum([0.5] * 5000, lambda env: env.memory.append(0) or len(env.memory) - 5000),
    "number": lambda: Curriculum(0, lambda env: in_attribute(env, "memory")),
    "list": lambda: Curriculum([], lambda env: env.memory.append(0) or len(env.memory)),
    "array": lambda: Curriculum(np.zeros(2), lambda env: np.add(env.memory, 1, out=env.memory)[0]),
    "object": lambda: Curriculum(SimpleNamespace(inner=Slotted()), lambda env: in_attribute(env.memory.inner)),
    "class": lambda: Curriculum(None, lambda _: in_attribute(Curriculum, "episodes_of_all")),
    "global": lambda: Curriculum(None, in_global),
    "closure": lambda: Curriculum(None, in_closure()),
    "NumPy generator": lambda: Curriculum(np.random.default_rng(0), in_generator(lambda rng: rng.random())),
    "Python generator": lambda: Curriculum(random.Random(0), in_generator(lambda rng: rng.random())),
}
LOST = {
    "text": lambda: Curriculum([], lambda env: env.memory.append("won") or len(env.memory)),
    "large array": lambda: Curriculum(np.zeros(10**6), lambda env: np.add(env.memory, 1, out=env.memory)[0]),
    "whole number from the constructor": RandomLevel,
    "iterator": lambda: Curriculum(itertools.count(1), lambda env: next(env.memory)),
    "generator function": lambda: Curriculum((each for each in range(1, 99)), lambda env: next(env.memory)),
    "tensor": lambda: Curriculum(torch.zeros(()), lambda env: env.memory.add_(1).item()),
    "random number from the constructor": lambda: Curriculum(next(DRAWS) / 7, lambda _: 0),
    "random table from the constructor": lambda: Curriculum(np.full(3, next(DRAWS)), lambda _: 0),
    "proxy that raises at a look": lambda: Curriculum(weakref.proxy(Paying()), lambda _: 0),
    "list of objects": lambda: Curriculum([], lambda env: env.memory.append(Slotted()) or len(env.memory)),
}


@pytest.fixture
def as_in_a_new_process(monkeypatch):
    def model(make_env):
        monkeypatch.setattr(sys.modules[__name__], "EPISODES", 0)
        monkeypatch.setattr(Curriculum, "episodes_of_all", 0)
        return DUAL_CLIP.make(make_env())

    return model


@pytest.mark.quick
@pytest.mark.parametrize("kind", RESTORED)
def test_plain_data_that_outlives_an_episode_is_restored(kind, as_in_a_new_process, caplog):
    unbroken = learned_state(as_in_a_new_process(RESTORED[kind]).learn(64))
    stop(as_in_a_new_process(RESTORED[kind]))
    assert_identical(resume(as_in_a_new_process(RESTORED[kind])), unbroken)
    assert not caplog.text


@pytest.mark.parametrize("kind", LOST)
def test_other_state_that_outlives_an_episode_is_named(kind, caplog):
    stop(DUAL_CLIP.make(LOST[kind]()))
    resume(DUAL_CLIP.make(LOST[kind]()))
    assert re.search(r"cannot be restored, in \w+\.memory", caplog.text)


def test_a_global_that_an_earlier_env_has_changed_is_named(as_in_a_new_process, caplog):
    stop(as_in_a_new_process(RESTORED["global"]))
    resume(DUAL_CLIP.make(RESTORED["global"]()))
    assert "EPISODES" in caplog.text


def test_the_stopped_env_itself_is_wound_back(caplog):
    stop(model := DUAL_CLIP.make(RESTORED["list"]()))
    held_elsewhere = model.env.envs[0].unwrapped.memory
    assert_identical(resume(model), learned_state(DUAL_CLIP.make(RESTORED["list"]()).learn(64)))
    assert (len(held_elsewhere), caplog.text) == (13, "")


def test_memory_in_another_process_is_restored(caplog):
    def make():
        return DUAL_CLIP.make(SubprocVecEnv([lambda: Restorable(RESTORED["number"]())], "fork"))

    stop(make())
    assert_identical(resume(make()), learned_state(make().learn(64)))
    assert not caplog.text


class Delayed(VecEnvWrapper):
    def __init__(self, venv):
        super().__init__(venv)
        self.steps = Slotted()

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, *rest = self.venv.step_wait()
        return observations, rewards * (in_attribute(self.steps) > 40), *rest


def test_the_objects_of_a_users_vec_env_wrapper_are_restored(caplog):
    def make():
        return DUAL_CLIP.make(Delayed(make_vec_env(Paying)))

    stop(make())
    assert_identical(resume(make()), learned_state(make().learn(64)))
    assert not caplog.text


class Connected(Paying):
    def __init__(self, name):
        super().__init__()
        self.folder, self.started = str(Path(name).resolve()), time.time()
        self.port, self.log = None, Path(os.devnull).open("w")  # noqa: SIM115

    def reset(self, **kwargs):
        self.port = self.port or len(Path(self.folder).name)
        return super().reset(**kwargs)


def test_what_belongs_to_the_process_is_left_alone(caplog):
    stop(DUAL_CLIP.make(first := Connected("first")))
    resume(DUAL_CLIP.make(second := Connected("second")))
    assert (Path(second.folder).name, second.port) == ("second", 6)
    assert "in Connected.port." in caplog.text
    first.log.close(), second.log.close()


class WithSimulator(Paying):
    def __init__(self, unset):
        super().__init__()
        self.simulator = unset

    def reset(self, **kwargs):
        if self.simulator in (None, -1):
            self.simulator = next(DRAWS)
        return super().reset(**kwargs)


@pytest.mark.parametrize("unset", [None, -1])
def test_a_whole_number_that_starts_unset_may_be_a_handle_whatever_its_name(caplog, unset):
    stop(DUAL_CLIP.make(first := WithSimulator(unset)))
    resume(DUAL_CLIP.make(second := WithSimulator(unset)))
    assert second.simulator != first.simulator
    assert "in WithSimulator.simulator" in caplog.text


class WithScratchFiles(Paying):
    def __init__(self):
        super().__init__()
        self.path, self.command, self.pid = "", [], 0

    def reset(self, **kwargs):
        self.pid = self.pid or next(DRAWS) + 1
        self.path, self.command = f"scene-{self.pid}.xml", ["simulate", f"scene-{self.pid}.xml"]
        return super().reset(**kwargs)


def test_the_old_processs_files_and_ids_are_not_put_back():
    stop(DUAL_CLIP.make(first := WithScratchFiles()))
    resume(DUAL_CLIP.make(second := WithScratchFiles()))
    assert second.pid != first.pid
    assert second.command[1] == second.path != first.path


@pytest.mark.parametrize("dataset", [np.ones(10**6), [Slotted()] * 10**4, [{"price": 1.0}] * 10**4], ids=type)
def test_a_dataset_is_compared_whole_and_not_stored(dataset):
    env = Curriculum(None, lambda _: 0)
    env_memory.note_initial_state(env)
    env.memory = dataset
    memory = env_memory.capture(env)
    assert [path for path in memory if "memory" in path] == ["Curriculum.memory"]
    assert len(pickle.dumps(memory)) < 10**5
    assert not env_memory.differences(env, memory)
    env.memory = dataset[1:]
    assert env_memory.differences(env, memory) == ["Curriculum.memory"]


def test_a_sets_digest_does_not_depend_on_its_order():
    assert list({0, 8}) != list({8, 0})
    assert digest({0, 8}) == digest({8, 0})


def test_an_unseeded_env_is_exact(caplog):
    stop(DUAL_CLIP.make(gym.make("CartPole-v1"), seed=None))
    resume(DUAL_CLIP.make(gym.make("CartPole-v1"), seed=None))
    assert not caplog.text


@pytest.mark.filterwarnings("ignore:builtin type")  # As an error, this warning crashes the import of Box2D.
@pytest.mark.parametrize(("env_id", "is_exact"), [("LunarLander-v3", True), ("BipedalWalker-v3", False)])
def test_a_box2d_world_is_exact_only_if_each_episode_makes_its_own(env_id, is_exact, caplog):
    def make():
        return DUAL_CLIP.make(gym.make(env_id, max_episode_steps=31))

    stop(make())
    resumed = resume(make())
    if is_exact:
        assert_identical(resumed, learned_state(make().learn(64)))
    assert caplog.text == "" if is_exact else "BipedalWalker.world" in caplog.text


@pytest.mark.parametrize(("make_env", "is_exact"), [(lambda: gym.make("Acrobot-v1"), True), (RESTORED["list"], False)])
def test_a_checkpoint_of_the_first_release_is_exact_only_for_an_env_with_no_memory(make_env, is_exact, caplog):
    stop(DUAL_CLIP.make(make_env()))
    checkpoint = (store := Store(Path("checkpoints"))).newest()
    del checkpoint.state["episodes"][0]["memory"], checkpoint.state["wrapper_memories"]
    store.write(checkpoint)
    resume(DUAL_CLIP.make(make_env()))
    assert ("may differ" not in caplog.text) == is_exact
