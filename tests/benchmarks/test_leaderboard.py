import json
import math

import pytest

from benchmarks.leaderboard import scores
from benchmarks.leaderboard.__main__ import main
from benchmarks.leaderboard.suite import load_suite
from tests.programs import CHAIN


def broken_agent(task):
    return 1 / 0


def record(agent, module, status, speedup):
    bounds = {"speedup_low": speedup and speedup * 0.9, "speedup_high": speedup and speedup * 1.1}
    spent = {"agent_measurements": 2, "agent_seconds": 1.5}
    return {"agent": agent, "module": module, "status": status, "speedup": speedup, **bounds, **spent}


def test_the_suite_is_the_one_it_names():
    suite = load_suite()
    assert (suite.name, len(suite.sources)) == ("test-v1", 18)


def test_scores_count_failures_against_an_agent():
    steady = [
        record("steady", "a", "ok", 2.0),
        record("steady", "b", "ok", 0.5),
        record("steady", "c", "ok", 1.0),
    ]
    risky = [
        record("risky", "a", "ok", 9.0),
        record("risky", "b", "unverified", 9.0),
        record("risky", "c", "ok", 1.0),
    ]
    first, second = scores.score(risky + steady)
    assert [first[key] for key in ("agent", "wins", "losses", "worst", "measurements")] == [
        "steady",
        1,
        1,
        0.5,
        6,
    ]
    assert (second["failures"], second["speedup"]) == (1, pytest.approx((9 * math.exp(-5)) ** (1 / 3)))


def test_an_agents_name_stays_text():
    table = scores.markdown(scores.score([record("a|<b>\n", "m", "ok", 1.0)]))
    assert table.splitlines()[2].startswith(r"| a\|\<b\>\\n |")


def test_a_run_resumes_and_a_false_claim_is_refuted(tmp_path, capsys):
    (tmp_path / "chain.hlo").write_text(CHAIN)
    suite = ["--modules", str(tmp_path / "chain.hlo")]
    common = [*suite, "--out", str(tmp_path / "out")]
    result = tmp_path / "out" / "leaderboard.json"
    assert main([*common, "--only", "xla"]) == 0
    first = json.loads(result.read_text())["results"]
    assert main([*common, "--only", "xla", "xla_flags", "--agent", f"{__name__}:broken_agent"]) == 0
    board = json.loads(result.read_text())
    assert board["results"][:1] == first
    assert [each["status"] for each in board["results"]] == ["ok", "ok", "invalid"]
    assert "ZeroDivisionError" in board["results"][2]["message"]
    board["rows"] = [{"agent": "xla", "speedup": 50.0}, {"agent": "xla_flags", "speedup": 0.02}]
    result.write_text(json.dumps(board))
    capsys.readouterr()
    assert main([*suite, "--check", str(result)]) == 1
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == ["REFUTED", "holds"]
