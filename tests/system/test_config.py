import tomllib

import pytest

from setfleet.core.errors import InputError
from setfleet.core.files import read_toml
from setfleet.system.configuration.config import merged, resolve, resolve_resumed


def test_flags_override_the_file_which_overrides_the_preset():
    file = {"preset": "paper", "robots": 2, "teacher": {"noise": 1, "threshold": 0.2}}
    config = resolve(merged(file, {"task": "can", "robots": None, "teacher": {"noise": 2}}))
    assert (config.robots, config.teacher.noise, config.teacher.threshold) == (2, 2, 0.2)
    assert config.teacher.takeover_steps == 32


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_the_stored_config_reads_back_the_same(preset):
    config = resolve({"task": "can", "preset": preset})
    assert resolve(tomllib.loads(config.to_toml())) == config


def test_a_given_limit_replaces_the_presets():
    assert resolve({"task": "can"}).stop_at_success == 0.98
    config = resolve({"task": "can", "max_seconds": 60})
    assert (config.stop_at_success, config.max_episodes) == (None, None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"robot": 2}, "unknown setting 'robot'; did you mean 'robots'?"),
        ({"learner": {"learning_rat": 1}}, "did you mean 'learner.learning_rate'?"),
        ({"batch_size": 1}, "did you mean 'pacing.batch_size'?"),
        ({"learner": {"batch_size": 1}}, "did you mean 'pacing.batch_size'?"),
        ({"method": "spd"}, "did you mean 'sdp'?"),
        ({"preset": "Paper"}, "did you mean 'paper'?"),
        ({"policy": {"network": "x"}}, "choose from local, mlp, unet"),
        ({"robots": 0}, "robots cannot be 0"),
        ({"robots": True}, "robots cannot be True"),
        ({"max_seconds": float("nan")}, "max_seconds cannot be nan"),
        ({"teacher": 3}, "teacher is a section"),
        ({"policy": {"execute_steps": 17}}, "execute_steps is 17, but horizon leaves room for 16"),
        ({"lockstep": True, "replay": "reverb"}, "cannot be seeded"),
        ({"preset": "paper", "teacher": {"takeover_steps": 6}}, "no fully taught window"),
        ({"pacing": {"updates_per_step": 0, "updates_per_window": 0}}, "no update would ever be made"),
    ],
)
def test_mistakes_are_named_in_one_line(given, message):
    with pytest.raises(InputError) as refusal:
        resolve({"task": "can", **given})
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_resuming_may_change_limits_but_not_what_is_learned():
    stored = tomllib.loads(resolve({"task": "can", "max_updates": 5}).to_toml())
    assert resolve_resumed(stored, {}).max_updates == 5
    assert resolve_resumed(stored, {"task": "can", "robots": 8, "max_episodes": 9}).max_updates is None
    with pytest.raises(InputError, match=r"cannot change sets\.radius_ratio"):
        resolve_resumed(stored, {"sets": {"radius_ratio": 0.5}})


def test_files_as_windows_saves_them(tmp_path):
    path = tmp_path / "run.toml"
    path.write_bytes("robots = 2\r\n".encode("utf-8-sig"))
    assert read_toml(path) == {"robots": 2}
    path.write_bytes("robots = 2\r\n".encode("utf-16"))
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_toml(path)


def test_a_line_that_is_not_toml_is_quoted_with_its_invisible_characters(tmp_path):
    (path := tmp_path / "run.toml").write_text("seed = 1\nrobots =\N{NO-BREAK SPACE}2\n", "utf-8")
    with pytest.raises(InputError, match=r"line 2.*'robots =\\xa02'"):
        read_toml(path)


def test_resuming_can_leave_a_stored_choice_to_setfleet_again():
    stored = tomllib.loads(resolve({"task": "can", "threads": 1, "compile": False}).to_toml())
    resumed = resolve_resumed(stored, {"threads": "auto", "compile": "auto"})
    assert (resumed.threads, resumed.compile) == (None, None)


def test_a_run_that_becomes_a_shift_loses_its_limits():
    stored = resolve({"task": "can"}).model_dump(exclude_none=True)
    assert resolve_resumed(stored, {}).max_episodes == 150
    shift = resolve_resumed(stored, {"port": 0})
    assert (shift.max_episodes, shift.stop_at_success) == (None, None)


def test_a_cluster_is_sent_the_modules_of_mappings():
    assert resolve({"task": "can", "data": [{"path": "x", "mapping": "lab:f"}]}).references == ["lab:f"]


def test_a_sampler_that_would_never_step_is_refused():
    with pytest.raises(InputError, match="no step below time 9"):
        resolve({"task": "can", "learner": {"targets": "snap", "target_time": 8}})
