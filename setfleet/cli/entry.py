"""The entry point. Exit status: 0 done, 1 the run failed, 2 bad input, 130 interrupted."""

import os
import sys

from setfleet.cli import robot
from setfleet.core.errors import InputError, SetfleetError


def main() -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # before NumPy and torch start their thread pools
    try:
        if command := robot.parse(sys.argv[1:]):
            robot.run(command)
        else:
            from setfleet.cli.main import run

            run()
    except SetfleetError as error:
        print(f"setfleet: {' '.join(str(error).splitlines())}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
