import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from hloenv_gym import Source
from hloenv_gym.cli import main
from hloenv_gym.commands import leaderboard as command
from hloenv_gym.errors import InvalidInput
from hloenv_gym.leaderboard import display, scores
from hloenv_gym.leaderboard.checking import Claim
from hloenv_gym.leaderboard.entries import entries_for
from hloenv_gym.leaderboard.published import FORMAT
from hloenv_gym.leaderboard.suite import load_suite
from tests.programs import CHAIN

ROOT = Path(__file__).parents[2]
WEIGHTS = ROOT / "hloenv_gym/learned/weights"
FAULTY_AGENTS = """
import os, subprocess, sys

def raises(task):
    raise RuntimeError("no luck")

def exits(task):
    sys.exit(3)

def dies(task):
    os._exit(7)

def spins(task):
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    with open("pids.partial", "w") as file:
        file.write(f"{os.getpid()} {helper.pid}")
    os.rename("pids.partial", "pids")
    while True:
        pass

def measures_forever(task):
    plan = task.play(lambda state, alternative: 0)
    while True:
        task.measure(plan)

def miscounts(task):
    plan = task.play(lambda state, alternative: 0)
    assert task.measurements_left == 2
    for _ in range(5):
        task.measurer.measurements = 0
        task.measurer.measure(task.problem, plan, seconds=0)
    return plan

def times_for_long(task):
    raise RuntimeError(task.measure(task.play(lambda state, alternative: 0), seconds=3600).message)

def profiles(task):
    for _ in range(2):
        episode = task.profiled_episode()
    while not episode.is_over:
        episode.step(episode.rule_action())
    return episode.plan()

def tries_once(task):
    assert not hasattr(sys, "was_here")
    sys.was_here = True
    state = task.start().play(lambda state, alternative: 0)
    first, second = (task.measurer.compare(task.problem, state, seconds=0) for _ in range(2))
    assert first.compile_seconds > 0 and second.compile_seconds == 0
    return task.plan_of(state)
"""
PRODUCTS = """HloModule products
ENTRY main {
  x = f32[1024,1024] parameter(0)
  square = f32[1024,1024] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT cube = f32[1024,1024] dot(square, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}
"""
EDITED_AGENT = """
import pathlib

def agent(task):
    import edited_helper

    choice = edited_helper.choice(int(pathlib.Path("weights.txt").read_text()))
    return task.play(lambda state, alternative: choice)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "chain.hlo").write_text(CHAIN)
    (tmp_path / "faulty.py").write_text(FAULTY_AGENTS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in ("faulty", "edited"):
        sys.modules.pop(name, None)


def leaderboard(arguments):
    assert main(["leaderboard", "--modules", "chain.hlo", "--out", "out", *arguments.split()]) == 0
    return json.loads(Path("out/leaderboard.json").read_text())


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def have_ended():
    """Whether the processes of the agent `spins` are gone, or only wait to be reaped."""

    def state(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
        except (FileNotFoundError, ProcessLookupError):
            return "Z"

    return all(state(pid) == "Z" for pid in Path("pids").read_text().split())


def records(agent, *speedups, seed=0):
    """One for each module. None is a failure."""
    return [
        {
            "agent": agent,
            "module": str(module),
            "seed": seed,
            "status": "ok" if speedup else "unverified",
            "speedup": speedup or 9.0,
            "speedup_low": (speedup or 9.0) * 0.9,
            "speedup_high": (speedup or 9.0) * 1.1,
            "agent_measurements": 2,
            "agent_seconds": 1.5,
        }
        for module, speedup in enumerate(speedups)
    ]


def cells(table):
    """Of its first row."""
    return [cell.strip() for cell in table.splitlines()[2][1:-1].split(" | ")]


def test_the_suite_is_the_one_it_names():
    suite, earlier = load_suite(), load_suite(["corpus/test"])
    assert (suite.name, len(suite.sources)) == ("test-v2", 42)
    assert (earlier.name, len(earlier.sources)) == ("test-v1", 18)
    older = suite.on("0.10.2")
    assert (older.name, len(older.left_out), suite.on("0.12.1").name) == ("test-v2-31of42", 11, "test-v2")


@pytest.mark.parametrize("name", ["test-v1", "custom-405694ec972d74f0", "test-v2", "test-v2-31of42"])
def test_a_result_finds_its_suite_by_name(tmp_path, name):
    content = {"format": FORMAT, "version": 2, "suite": name, "rows": [], "results": []}
    content |= {"platform": "cpu", "threads": "all", "seed": 4, "jaxlib": "0.10.2"}
    (path := tmp_path / "claim.json").write_text(json.dumps(content))
    assert Claim(path, None).settings == {"platform": "cpu", "threads": "all", "seed": 4}
    with pytest.raises(InvalidInput, match=f"made with suite '{name[:7]}"):
        Claim(path, ["suite/rlax"])


def test_modules_with_their_own_inputs_are_ranked_on_those(folder):
    def suite_with(array):
        return [Source("library/chain", CHAIN, (array,))]

    ones, other_shape = np.ones((16, 16), "f4"), np.ones(3, "f4")
    assert load_suite(suite_with(ones)).name != load_suite(suite_with(2 * ones)).name
    options = ["--only", "xla", "--out", "out"]
    with pytest.MonkeyPatch.context() as patch:  # a command line cannot spell a Source
        patch.setattr(command, "load_suite", lambda _: load_suite(suite_with(other_shape)))
        assert main(["leaderboard", *options]) == 0
    [result] = json.loads(Path("out/leaderboard.json").read_text())["results"]
    assert (result["module"], result["status"]) == ("chain", "invalid") and "[3]" in result["message"]
    assert "XLA itself fails, which count as 1: 1" in Path("out/leaderboard.md").read_text()


def test_scores_count_failures_against_an_agent():
    first, second = scores.score(records("risky", 9.0, None, 1.0) + records("steady", 2.0, 0.5, 1.0))
    figures = [first[key] for key in ("agent", "wins", "losses", "worst", "median", "measurements")]
    assert figures == ["steady", 1, 1, 0.5, 1.0, 6]
    assert (second["failures"], second["speedup"]) == (1, pytest.approx((9 * math.exp(-5)) ** (1 / 3)))
    assert {"1 of 3", "3.00× (1.00×)", "0.01×"} <= set(cells(display.ranking([second])))


def test_seeds_are_averaged_within_a_module():
    [row] = scores.score(records("a", 2.0, 4.0, 16.0, seed=1) + records("a", 2.0, 0.25, 16.0))
    assert (row["speedup"], row["median"], row["worst"]) == pytest.approx((32 ** (1 / 3), 2, 1))
    assert row["speedup_by_seed"] == pytest.approx([2, 128 ** (1 / 3)])
    assert (row["seeds"], row["wins"], row["losses"], row["measurements"]) == ([0, 1], 2, 0, 6)


def test_pairing_shows_a_steady_lead_that_the_two_intervals_hide():
    base = np.array([0.5, 1.0, 2.0, 8.0, 30.0])
    both = records("native", *base)[::-1] + records("ahead", *base * [1.1, 1.2, 1.1, 1.2, 1.1])
    rows, ratios = scores.score(both), scores.paired_ratios(both)
    assert rows[0]["speedup_low"] < rows[1]["speedup"]
    [lead] = (each for each in ratios if (each["agent"], each["over"]) == ("ahead", "native"))
    assert lead["ratio"] == pytest.approx(rows[0]["speedup"] / rows[1]["speedup"])
    assert 1.09 < lead["ratio_low"] < lead["ratio"] < lead["ratio_high"] < 1.21
    assert cells(display.comparison(rows, ratios)) == ["ahead", "1.14× (1.10–1.18)"]
    assert cells(display.ranking(rows, ratios))[2] == "1.14× (1.10–1.18)"


def test_an_agents_name_stays_text():
    table = display.ranking(scores.score(records("a|<b>\n", 1.0)))
    assert cells(table)[0] == r"a\|\<b\>\\n"


def test_a_run_resumes_with_more_agents_and_seeds_and_a_false_claim_is_refuted(folder, capsys):
    first = leaderboard("--only ppo random --seeds 1")["results"]
    board = leaderboard("--only ppo random xla_flags measured_search --seeds 2 measured_search=1")
    assert board["results"][:2] == first and str(folder) not in json.dumps(board)
    assert [(each["agent"], each["seed"], each["status"]) for each in board["results"]] == [
        ("ppo", 0, "ok"),
        ("random", 0, "ok"),
        ("random", 1, "ok"),
        ("xla_flags", 0, "ok"),
        ("measured_search", 0, "ok"),
    ]
    board["rows"] = [
        {"agent": "ppo", "speedup": 500.0, "seeds": [0]},
        {"agent": "random", "speedup": 0.02, "seeds": [0, 1]},
    ]
    Path("claim.json").write_text(json.dumps(board))
    capsys.readouterr()
    assert main(["leaderboard", "--check", "claim.json"]) == 2
    assert "give --modules for chain" in capsys.readouterr().err
    assert main(["leaderboard", "--modules", "chain.hlo", "--check", "claim.json"]) == 1
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == ["REFUTED", "holds"]


def test_rows_share_a_plans_measurement_and_nothing_of_their_trials(folder):
    agents = "--agent faulty:profiles --agent faulty:tries_once --agent again=faulty:tries_once"
    board = leaderboard(f"--only native --seeds 1 {agents}")
    native, profiles, *others = board["results"]
    assert native["status"] == "ok" and native["speedup"] == profiles["speedup"]
    assert [each["agent_measurements"] for each in board["results"]] == [0, 1, 1, 1]
    assert [each["message"] for each in others] == ["", ""]


def test_the_budget_in_compiles_binds_whatever_an_agent_counts(folder):
    agents = "--agent faulty:measures_forever --agent faulty:miscounts"
    board = leaderboard(f"--only xla_flags --seeds 1 --compiles 2 {agents}")
    assert board["compiles"] == 2
    assert [(each["status"], each["agent_measurements"]) for each in board["results"]] == [("ok", 2)] * 3


def test_a_baseline_that_cannot_finish_fails(folder):
    [result] = leaderboard("--only pick_first --compiles 0")["results"]
    assert result["status"] == "timeout" and "budget in compiles" in result["message"]


def test_the_timeout_bounds_a_whole_measurement_and_spares_the_next_agent(folder):
    Path("chain.hlo").write_text(PRODUCTS)  # its 800 runs outlast the set-up many times over
    agents = "--agent faulty:times_for_long --agent faulty:raises"
    first, second = leaderboard(f"--only --seeds 1 --timeout 3 --budget 3600 {agents}")["results"]
    assert "which --timeout raises" in first["message"] and "no luck" in second["message"]


def test_a_plan_that_was_cut_off_is_tried_again_with_more_time(folder):
    leaderboard("--only xla")
    record = json.loads(Path("out/journal.jsonl").read_text()) | {"status": "timeout"}
    Path("out/journal.jsonl").write_text(json.dumps(record) + "\n")
    assert leaderboard("--only xla")["rows"][0]["failures"] == 1
    assert leaderboard("--only xla --timeout 200")["rows"][0]["failures"] == 0


def test_policies_of_one_method_are_the_seeds_of_one_row(folder):
    Path("lr=0.1").mkdir()
    Path("lr=0.1/policy.json").touch()
    together, alone = entries_for([], ["mine=a.json,b.json", "lr=0.1/policy.json"])
    assert (together.name, together.seeds(3), alone.name, alone.seeds(3)) == ("mine", 2, "lr=0.1", 1)
    files = ",".join(str(WEIGHTS / f"ppo_from_scratch_{run}.json") for run in (0, 1))
    results = leaderboard(f"--only ppo_from_scratch --policy mine={files} --seeds 9")["results"]
    assert [(each["seed"], each["status"]) for each in results] == [(seed, "ok") for seed in (0, 1, 2, 0, 1)]


@pytest.mark.slow
def test_a_change_to_an_agent_its_helper_or_its_weights_is_scored_afresh(folder):
    def result_after(name, text):
        Path(name).write_text(text)
        [result] = leaderboard("--only --agent edited:agent --seeds 1")["results"]
        return result

    Path("edited_helper.py").write_text("def choice(weight):\n    return weight\n")
    Path("weights.txt").write_text("0")
    first = result_after("edited.py", EDITED_AGENT)
    assert first["plan"]["decisions"] == []
    assert result_after("unread.txt", "1") == first
    assert result_after("weights.txt", "1")["plan"]["decisions"] != []
    helper = "def choice(weight):\n    return 1 - weight\n"
    assert result_after("edited_helper.py", helper)["plan"]["decisions"] == []
    assert "not a Plan" in result_after("edited.py", "def agent(task):\n    return 5\n")["message"]


def test_a_faulty_agent_fails_alone_and_leaves_no_process(folder):
    causes = {
        "raises": ("invalid", "RuntimeError: no luck"),
        "exits": ("invalid", "SystemExit: 3"),
        "dies": ("crashed", "exit status 7"),
        "spins": ("timeout", "its budget is 0 s"),
        "measures_forever": ("timeout", "its budget is 0 s"),
    }
    agents = " ".join(f"--agent faulty:{name}" for name in causes)
    board = leaderboard(f"--only --budget 0 --seeds 1 {agents} --agent xla")
    *failed, last = board["results"]
    for result, (status, cause) in zip(failed, causes.values(), strict=True):
        assert result["status"] == status and cause in result["message"]
    assert last["status"] == "ok" and failed[-1]["agent_measurements"] > 0
    assert [row["speedup"] for row in board["rows"][1:]] == pytest.approx([math.exp(-5)] * 5)
    assert wait_until(have_ended)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_run_ends_its_agent_and_scores_nothing(folder, ending):
    arguments = (
        "-m benchmarks.leaderboard --modules chain.hlo --out out --only --agent faulty:spins --budget 600"
    )
    run = subprocess.Popen([sys.executable, *arguments.split()], env={**os.environ, "PYTHONPATH": str(ROOT)})
    try:
        assert wait_until(Path("pids").exists)
        run.send_signal(ending)
        assert run.wait(120) == (130 if ending == signal.SIGINT else -ending)
    finally:
        run.kill()
    assert wait_until(have_ended) and Path("out/journal.jsonl").read_text() == ""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--seeds 0", "--seeds must be 1 or more"),
        ("--seeds absent=2", "no row of this run"),
        ("--compiles -1", "--compiles must be 0 or more"),
        ("--policy absent.json", "absent.json"),
        ("--agent xla=native", "two rows are named 'xla'"),
        ("--only policy_then_cost_model", "is gone"),
        ("--budget nan", "the budget must be"),
        ("--modules absent.hlo", "cannot read absent.hlo"),
        ("--agent unfinished:agent", "cannot load the agent 'unfinished:agent': SyntaxError"),
    ],
)
def test_a_mistake_is_named_before_any_work(folder, arguments, cause, capsys):
    Path("unfinished.py").write_text("def agent(")
    assert main(["leaderboard", "--modules", "chain.hlo", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err
