import setfleet


def test_the_default_recipe_learns_can_and_the_stock_simulator_agrees(tmp_path):
    summary = setfleet.train("can", out=tmp_path / "run", lockstep=True)
    assert summary["state"] == "stop_at_success"
    assert summary["teacher_steps"] <= 3000
    assert setfleet.load_policy(tmp_path / "run").weight_version == summary["evaluated_version"]
    assert setfleet.evaluate(tmp_path / "run", episodes=20, stock=True)["success"] >= 0.9


def test_with_learning_switched_off_success_stays_near_zero(tmp_path):
    frozen = {"learner": {"learning_rate": 0}, "pacing": {"batch_size": 8}}
    summary = setfleet.train("lift", out=tmp_path / "run", lockstep=True, max_updates=600, **frozen)
    assert summary["teacher_steps"] > 500  # enough to learn lift, had it been on
    assert summary["success"] <= 0.05
