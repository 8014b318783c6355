import json
import sys
from pathlib import Path

import pytest

from benchmarks import whole_scripts
from hloenv_gym.errors import InvalidInput

TINY = "import jax\nprint('value', jax.jit(lambda x: x * 0.5)(4.0))\n"


def test_every_script_has_an_edit_that_applies():
    sources = {path.stem: path.read_text() for path in whole_scripts.FOLDER.glob("*.py")}
    assert sources.keys() == whole_scripts.EDITS.keys()
    assert all(sources[name].count(old) == 1 for name, (old, _) in whole_scripts.EDITS.items())


@pytest.mark.parametrize(
    ("found", "expected"), [([[10, 0.5]], 0.05), ([[10]], 1), ([[10, float("nan")]], 1), ([], 1)]
)
def test_a_difference_is_relative_to_its_line(found, expected):
    assert whole_scripts.difference([[10, 0]], found) == expected


@pytest.mark.slow
def test_a_script_gets_every_column_and_is_not_run_again_on_resuming(tmp_path, monkeypatch, capsys):
    (tmp_path / "tiny.py").write_text(TINY)
    monkeypatch.setattr(whole_scripts, "FOLDER", tmp_path)
    monkeypatch.setattr(whole_scripts, "EDITS", {"tiny": ("0.5", "0.25")})
    monkeypatch.chdir(Path(__file__).parents[2])
    out = tmp_path / "out.json"
    monkeypatch.setattr(sys, "argv", ["", "--resume", "--out", str(out), "--repeats", "1", "--tune", "0"])
    assert whole_scripts.main() == 0
    record = json.loads(out.read_text())
    for case, value in (("unchanged", 2), ("edited", 1)):
        found = record["scripts"]["tiny"][case]
        assert found["results"] == {column: [[value]] for column in whole_scripts.COLUMNS}
        [plain], [ours] = found["seconds"]["python"], found["seconds"]["run"]
        assert record["summary"][case]["run"]["worst"] == plain / ours
    (tmp_path / "tiny.py").unlink()
    assert whole_scripts.main() == 0
    assert capsys.readouterr().out.count("Geometric mean") == 2
    sys.argv[-1] = "5"
    with pytest.raises(InvalidInput, match="these differ: budget"):
        whole_scripts.main()
