"""From a log to a judged policy, on the command line."""

from pathlib import Path

import pytest

import surefoot as sf
from tests.runs.test_controllers import Cart, proportional

CART, CONTROLLER = f"{Cart.__module__}:Cart", f"{Cart.__module__}:proportional"


@pytest.mark.exhaustive
def test_a_log_is_learned_judged_plotted_and_reported(surefoot):
    sf.evaluate(proportional, Cart, episodes=40, trace="trace.csv")
    Path("log.csv").write_text(Path("trace.csv").read_text().replace("observation.0", "X").replace("action.0", "Push"))
    data = "--data log.csv --columns observation=x action=push"
    trained = surefoot(f"train bc {data} --steps 500 --hidden-sizes 8 --learning-rate 0.02 --out run")
    assert "surefoot eval run --data" in trained.out
    assert surefoot("train --config run --out again --json").json["steps"] == 500
    assert surefoot("resume run --steps 750 --horizon 750 --json").json["steps"] == 750
    assert surefoot(f"eval run {data} --steps 200 --json").json["is_supported"]
    assert "learned from data alone" in surefoot("eval run").error
    judged = surefoot(f"eval run --env {CART} --baseline {CONTROLLER} --plot episode.png --json").json
    assert judged["eval"]["mean_return"] == pytest.approx(judged["baseline"]["mean_return"], rel=0.2)
    assert Path("episode.png").stat().st_size
    assert surefoot("report run").status == 0
    assert "Gradient steps" in Path("report.html").read_text()

    tuned = f"train a2c {CART} --start-from {CONTROLLER} --imitation-steps 100 --steps 1000 --out online"
    assert surefoot(tuned).status == 0
    assert "Add --env" in surefoot(f"report online --baseline {CONTROLLER}").error
    assert "The baseline's return" in surefoot(f"report online --baseline {CONTROLLER} --env {CART}").out
    assert surefoot("report online --baseline -1.5").status == 0
    assert ">baseline<" in Path("report.html").read_text()


def test_memory_in_a_replay_method_is_refused_with_what_to_do(surefoot):
    assert "Replay methods have no memory" in surefoot("train dqn CartPole-v1 --recurrent").error
    with pytest.raises(sf.SurefootError, match="use CPO"):
        sf.MATD3(cost_limit=1)
