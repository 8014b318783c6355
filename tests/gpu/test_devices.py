import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks import device_checks
from hloenv_gym.errors import Unsupported
from hloenv_gym.measure import cores, worker
from hloenv_gym.measure.gpus import Gpu, visible_gpus
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.records import Settings

ADAMW = str(Path(__file__).parents[2] / "hlo_texts/optimisers/adamw.hlo")
# A driver with two GPUs, which can do nothing but name them.
DRIVER = """
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, 0xa0 + device, 16); return 0; }
"""


def test_without_a_gpu_the_error_names_the_ways_out(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(Unsupported, match='"gpu" extra.*"cpu".*--compile-only'):
        Measurer(Settings("gpu"))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_gpus_are_known_by_uuid_whatever_a_process_calls_them(tmp_path, monkeypatch):
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-abc")
    assert visible_gpus() == [Gpu("5", "a0" * 16), Gpu("GPU-abc", "a1" * 16)]


def test_a_worker_holds_a_free_gpu_and_never_falls_back_to_the_cpu(monkeypatch):
    busy, free = Gpu("-1", f"test-{os.getpid()}-busy"), Gpu("-2", f"test-{os.getpid()}-free")
    monkeypatch.setattr(worker, "visible_gpus", lambda: [busy, free])
    seen, start = {}, subprocess.Popen

    def watched(command, env, **options):
        with cores.lock(f"gpu-{free.uuid}", wait=False) as could_lock:
            seen.update(env, could_lock=could_lock)
        return start(command, env=env, **options)

    monkeypatch.setattr(subprocess, "Popen", watched)
    with cores.lock(f"gpu-{busy.uuid}"), pytest.raises(Unsupported, match='"gpu" extra.*"cpu"'):
        Measurer(Settings("gpu")).worker.call("describe")
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["could_lock"]) == ("-2", False)
    assert seen["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_the_device_checks_on_the_cpu(tmp_path):
    arguments = [ADAMW, "--platform", "cpu", "--agents", "pick_first", "--out", str(tmp_path / "out.json")]
    assert device_checks.main(arguments) == 0
    record = json.loads((tmp_path / "out.json").read_text())
    assert (record["replay: ok"], record["random plans: ok"], record["leaderboard modules"]) == (1, 2, 1)


def test_device_checks_that_run_out_of_time_still_report_and_do_not_pass(tmp_path):
    assert device_checks.main(["--platform", "cpu", "--seconds", "0.01", "--out", str(tmp_path / "o")]) == 1
    assert json.loads((tmp_path / "o").read_text())["passed"] is False
