"""Steps per second on one core, against robosuite's `env.step`, over the same episode of the expert."""

from benchmarks.timing import Result, more_is_better, rates, worst_of
from setfleet.core.records import Outcome
from setfleet.tasks.arms.control import CONTROLS
from setfleet.tasks.arms.manipulation import Manipulation
from setfleet.tasks.arms.physics import StockPhysics
from setfleet.tasks.catalogue import BUILT_IN


def compare(task: Manipulation, seconds: float) -> Result:
    """Ours is a whole `Robot.step`, with limits, observations and the success test."""
    robot = task.make_robot()
    stock = StockPhysics(task.env_name, len(task.home_yaws))
    actions = []
    commands = []
    robot.reset(0)
    while robot.outcome is Outcome.RUNNING:
        hands = robot.scene.hands
        actions.append(robot.step(robot.expert_action()))
        commands.append(list(map(CONTROLS["absolute"].decode, actions[-1].reshape(len(hands), -1), hands)))

    def ours() -> int:
        robot.reset(0)
        return len([robot.step(action) for action in actions])

    def baseline() -> int:
        stock.reset(0)
        for command in commands:
            stock.step(command)
        return len(commands)

    return more_is_better(*rates(ours, baseline, seconds), "steps/s")


def measure(quick: bool) -> Result:
    tasks = [task for task in BUILT_IN.values() if isinstance(task, Manipulation)]
    return worst_of(
        {task.name: compare(task, 0 if quick else 2) for task in (tasks[1:2] if quick else tasks)}
    )
