"""Sixteen robots and two simulated operators, under each rule of allocation.

python -m benchmarks.operators [--task can] [--seeds 0,1,2] [--rules risk,random,round-robin] [--steps 1500]

Each run goes on until its policy reaches 0.90 unassisted, and then until its operators have spent `steps`.
"""

import json
import tempfile
from itertools import product
from typing import Any

import click

import setfleet

_FLEET: dict[str, Any] = {"robots": 16, "operators": 2, "lockstep": True}


def shift(task: str, rule: str, seed: int, steps: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as run:
        looks = {"every": 500, "final_episodes": 0}
        limits: dict[str, Any] = {"stop_at_success": 0.9, "max_operator_steps": steps}
        first = setfleet.train(
            task, out=run, seed=seed, help={"allocation": rule}, evaluation=looks, **_FLEET, **limits
        )
        last = setfleet.train(out=run, resume=True, max_operator_steps=steps, evaluation={"every": 10**9})
    efforts = {key: first[key] for key in ("operator_steps", "env_steps")}
    return {
        "seed": seed,
        "to_0.90": efforts if first["state"] == "stop_at_success" else None,
        **last["operators"],
    }


@click.command(help=__doc__)
@click.option("--task", default="can")
@click.option("--seeds", default="0,1,2")
@click.option("--rules", default="risk,random,round-robin")
@click.option("--steps", default=1500)
def main(task: str, seeds: str, rules: str, steps: int) -> None:
    for seed, rule in product(seeds.split(","), rules.split(",")):
        click.echo(json.dumps(shift(task, rule, int(seed), steps)))


if __name__ == "__main__":
    main()
