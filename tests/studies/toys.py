"""Tasks that pass a sweep's checks, and misbehave as soon as a Ray worker loads them."""

import os
import sys
import time

from examples import reach

_IN_A_WORKER = sys.argv[0].endswith("default_worker.py")


def dying():
    return os._exit(1) if _IN_A_WORKER else reach.task()


def endless():
    return time.sleep(3600) if _IN_A_WORKER else reach.task()
