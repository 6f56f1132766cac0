"""`setfleet robot`, `check robot` and `operate`. With a driver of your own, these import no heavy library."""

import asyncio
import getpass
import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from setfleet.core import plugins
from setfleet.core.errors import InputError, RunError, SetfleetError, describe, unknown_name
from setfleet.core.files import PathLike
from setfleet.core.spec import TaskSpec
from setfleet.deploy.robot.address import Address
from setfleet.deploy.robot.client import Client
from setfleet.deploy.robot.controller import ACTIVITIES, Setup
from setfleet.deploy.robot.driver import Driver
from setfleet.deploy.robot.limits import Limits, read_limits
from setfleet.deploy.robot.memory import Memory
from setfleet.deploy.robot.operator_device import relay
from setfleet.deploy.robot.preflight import Preflight, try_inputs
from setfleet.deploy.robot.spacemouse import SpaceMouse
from setfleet.deploy.robot.spec_file import read_spec
from setfleet.deploy.wire import CHANNELS, checked_name
from setfleet.system.processes.interrupts import Interrupts

logger = logging.getLogger("setfleet")
_METHODS = ("connect", "observe", "command", "hold", "reset", "close")


def _is_fake(driver: str | Driver) -> bool:
    return isinstance(driver, str) and not plugins.is_reference(driver)


def _memory(driver: str | Driver, name: str | None, spool: PathLike | None) -> tuple[str, Memory]:
    name = checked_name(
        name if name is not None else str(driver) if _is_fake(driver) else socket.gethostname()
    )
    return name, Memory(spool, name)


def _fake_setup(task: str, seed: int, teacher: str | None = None, **options: Any) -> Setup:
    try:
        from setfleet.deploy.fake_arm import FakeArm
        from setfleet.system.configuration.config import resolve
        from setfleet.tasks.catalogue import BUILT_IN
        from setfleet.teachers.simulated import SimulatedTeacher
    except ImportError as error:
        raise InputError(
            f"a fake arm needs all of setfleet ({error}); name your driver as module:Class"
        ) from error
    if task not in BUILT_IN:
        raise InputError(unknown_name("robot", task, [*BUILT_IN, "module:Class"]))
    if teacher not in (None, "scripted"):
        raise InputError(unknown_name("teacher for a fake arm", teacher, ["scripted"]))
    config = resolve({"task": task, **options})
    arm = FakeArm(task, config.task_options, seed)
    scripted = SimulatedTeacher(arm.expert_action, arm.spec, config.teacher) if teacher else None
    return Setup(arm, arm.spec, arm.limits, activity="policy", armed=True, teacher=scripted)


def _real_setup(driver: Any, spec: PathLike | None, limits: PathLike | None) -> Setup:
    if isinstance(named := driver, str):
        try:
            driver = plugins.load("driver", named)()
        except (TypeError, ValueError, OSError) as error:
            raise InputError(f"cannot make the driver {named}(): {describe(error)}") from error
    if missing := [method for method in _METHODS if not callable(getattr(driver, method, None))]:
        raise InputError(f"the driver has no {', '.join(missing)}")
    described = spec or getattr(driver, "spec", None)
    allowed = limits or getattr(driver, "limits", None)
    if described is None:
        raise InputError("a real robot needs --spec FILE.toml, the same that its run was given")
    if allowed is None:
        raise InputError(
            "a real robot has no default limits, and will not arm without; give --limits FILE.toml"
        )
    described = described if isinstance(described, TaskSpec) else read_spec(described)
    return Setup(
        driver, described, allowed if isinstance(allowed, Limits) else read_limits(allowed, described)
    )


@contextmanager
def _connected(
    driver: str | Driver, spec: PathLike | None, limits: PathLike | None, seed: int, fake: dict[str, Any]
) -> Iterator[Setup]:
    fake = {key: value for key, value in fake.items() if value is not None}
    if _is_fake(driver):
        if spec:
            raise InputError("a fake arm has its task's spec, so it takes no --spec")
        setup = _fake_setup(str(driver), seed, **fake)
        setup = replace(setup, limits=read_limits(limits, setup.spec)) if limits else setup
    elif fake:
        raise InputError(f"{next(iter(fake))} is an option of fake arms only")
    else:
        setup = _real_setup(driver, spec, limits)
    try:
        setup.driver.connect()
    except SetfleetError:
        raise
    except Exception as error:
        raise RunError(f"the driver cannot connect: {describe(error)}") from error
    with closing(setup.driver):
        yield setup


def run_robot(
    driver: str | Driver,
    gateway: str,
    *,
    name: str | None = None,
    token: str | None = None,
    spec: PathLike | None = None,
    limits: PathLike | None = None,
    channel: str = "latest",
    activity: str | None = None,
    arm: bool = False,
    attended: bool | None = None,
    spacemouse: bool = False,
    operator: str | None = None,
    spool: PathLike | None = None,
    spool_gb: float = 4.0,
    ca_file: PathLike | None = None,
    insecure: bool = False,
    should_end: Callable[[], bool] = lambda: False,
    **fake: Any,
) -> None:
    """Runs until Ctrl-C, SIGTERM or `should_end`.

    `driver` is one of yours, its `module:Class`, or a built-in task. `fake` are that task's `obs`, `control`,
    `max_steps` and `teacher`. A real robot whose weights change as a run learns is `attended` by default.
    """
    address = Address.of(gateway, token, ca_file, insecure)
    for kind, value, valid in (
        ("channel", channel, CHANNELS),
        ("activity", activity, ACTIVITIES),
    ):
        if value is not None and value not in valid:
            raise InputError(unknown_name(kind, value, valid))
    if not 0 < spool_gb < 1e6:
        raise InputError("spool_gb must be above 0")
    if attended is None and (_is_fake(driver) or channel == "stable"):
        attended = False
    name, memory = _memory(driver, name, spool)
    with ExitStack() as stack:
        stack.callback(memory.close)
        interrupts = stack.enter_context(Interrupts())
        device = (
            (checked_name(operator or getpass.getuser()), stack.enter_context(closing(SpaceMouse())))
            if spacemouse
            else None
        )
        setup = stack.enter_context(
            _connected(driver, spec, limits, memory.number + memory.next_episode, fake)
        )
        setup = replace(
            setup, activity=activity or setup.activity, armed=arm or setup.armed, attended=attended
        )
        for line in setup.limits.describe():
            logger.info(f"{name}: {line}")
        if memory.latched or not setup.armed:
            logger.info(f"{name} is {memory.latched or 'not armed'}; arm it in the console")
        client = Client(setup, memory, round(spool_gb * 1e9), device)
        client.run(name, address, channel, lambda: interrupts.received() or should_end())


def check_robot(
    driver: str | Driver,
    *,
    confirm: Callable[[str], bool] | None = None,
    name: str | None = None,
    spec: PathLike | None = None,
    limits: PathLike | None = None,
    spacemouse: bool = False,
    spool: PathLike | None = None,
    **fake: Any,
) -> dict[str, Any]:
    """`problems` lists what is wrong. A real robot is moved only if `confirm` agrees, once for each move."""
    confirm = confirm or ((lambda question: True) if _is_fake(driver) else None)
    _, memory = _memory(driver, name, spool)
    if name is None and not _is_fake(driver) and (others := memory.busy_neighbours()):
        memory.close()
        raise InputError(f"{others[0]!r} is running or stopped here, and may be this arm; give its --name")
    with closing(memory), _connected(driver, spec, limits, 0, fake) as setup:
        for line in setup.limits.describe():
            logger.info(line)
        preflight = Preflight(setup)
        problems = list[str]()
        moved = False
        try:
            problems += preflight.read()
            problems += [f"it is {memory.latched}; arm it in the console"] if memory.latched else []
            if moved := bool(confirm) and not problems:
                assert confirm
                problems += preflight.move(confirm)
        except Exception as error:
            problems.append(f"the driver raised {describe(error)}")
    if spacemouse:
        with closing(SpaceMouse()) as device:
            logger.info("push and twist the SpaceMouse every way, and press its left button")
            problems += try_inputs(device)
    return {"ok": not problems, "problems": problems, "moved": moved, "limits": setup.limits.describe()}


def operate(
    gateway: str,
    operator: str,
    token: str | None = None,
    ca_file: PathLike | None = None,
    insecure: bool = False,
) -> None:
    """Lends this machine's SpaceMouse to whoever is in the console as `operator`, until Ctrl-C."""
    address = Address.of(gateway, token, ca_file, insecure)
    name = checked_name(operator)
    with Interrupts() as interrupts, closing(SpaceMouse()) as device:
        asyncio.run(relay(device, name, address, interrupts.received))
