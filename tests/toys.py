"""Tasks that misbehave."""

import os
from dataclasses import replace

from examples import reach


def broken_expert():
    return replace(reach.task(), expert=lambda observation, env: 1 / 0)


class _Crashing(reach.Reach):
    def step(self, action):
        os._exit(1)


def crashing():
    return replace(reach.task(), env=_Crashing)


class _Chatty(reach.Reach):
    def reset(self, **options):
        print("from Python")
        os.write(1, b"from C\n")
        return super().reset(**options)


def chatty():
    return replace(reach.task(), env=_Chatty)
