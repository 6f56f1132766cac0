"""The fake arms that a run starts for a person to teach, each in a process of its own."""

import os
import subprocess
import sys

from setfleet.core.tokens import TOKEN_VARIABLE
from setfleet.system.configuration.config import RunConfig
from setfleet.system.storage.run_folder import RunFolder

_HUMAN_EPISODE_STEPS = 3000  # a task's own limit is set for its expert


class FakeArms:
    def __init__(self, config: RunConfig, count: int, url: str, token: str, folder: RunFolder) -> None:
        options = {
            "--gateway": url,
            "--spool": folder.spool,
            "--obs": config.obs,
            "--control": config.control,
            "--max-steps": config.max_steps or _HUMAN_EPISODE_STEPS,
            "--ca-file": config.gateway.certificate,
        }
        command = [sys.executable, "-m", "setfleet", "robot", config.task, "--insecure", "--until-eof"]
        command += [f"{flag}={value}" for flag, value in options.items() if value]
        if not config.operators:  # else they work alone, and ask for one
            command.append("--attended")
        self._events = folder.events
        with folder.events.open("ab") as events:
            self._processes = {
                name: subprocess.Popen(
                    [*command, "--name", name],
                    stdin=subprocess.PIPE,  # which ends when this process does, however it does
                    stdout=events,
                    stderr=events,
                    env={**os.environ, TOKEN_VARIABLE: token},
                    start_new_session=True,
                )
                for name in (f"{config.task} {number + 1}" for number in range(count))
            }

    @property
    def running(self) -> bool:
        return any(process.poll() is None for process in self._processes.values())

    def deaths(self) -> list[str]:
        """Each is told once."""
        failed = [name for name, process in self._processes.items() if process.poll()]
        for name in failed:
            self._processes.pop(name).communicate()
        return [f"fake arm {name!r} has ended; {self._events} says why" for name in failed]

    def ask_to_end(self) -> None:
        for process in self._processes.values():
            assert process.stdin
            process.stdin.close()

    def close(self) -> None:
        self.ask_to_end()
        for process in self._processes.values():
            process.kill()
            process.wait()
