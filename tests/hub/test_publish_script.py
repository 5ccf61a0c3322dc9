"""The script that trains and publishes the agents of hub_cards/."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT


def publish(*arguments):
    """The script's exit status, and the commands that it gave to a stand-in for sb3-ext."""
    Path("sb3-ext").write_text('#!/bin/sh\necho "$@"\n')
    Path("sb3-ext").chmod(0o755)
    script = ROOT / "hub_cards/publish.sh"
    environment = os.environ | {"PATH": f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([script, *arguments], env=environment, capture_output=True, text=True, check=False)
    return done.returncode, [line.split() for line in done.stdout.splitlines()]


def test_the_script_trains_and_pushes_the_agent_of_each_card():
    status, commands = publish("you", "--private")
    assert status == 0
    cards = sorted(path.parent.name for path in ROOT.glob("hub_cards/*/README.md"))
    assert sorted("-".join(train[1:3]) for train in commands[::2]) == cards
    assert commands[1::2] == [["push", train[-1], f"you/{train[1]}-{train[2]}", "--private"] for train in commands[::2]]


@pytest.mark.parametrize("line", ["", "--help", "--cards", "you/agent", "you --private --cards", "you --cards x"])
def test_the_script_refuses_a_mistake_before_it_trains(line):
    assert publish(*line.split()) == (2, [])
