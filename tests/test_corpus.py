import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import jax
import jaxlib
import numpy as np
import pytest

from hlo_texts import SPLITS, make, paths
from hlo_texts.programs import PROGRAMS
from hlo_texts.programs.variants import estimate_work

BUNDLED = {key: program for key, program in PROGRAMS.items() if program.bundled}


def key_of(path):
    return f"{path.parent.name}/{path.stem}"


def test_twelve_families_of_six_in_disjoint_splits():
    assert Counter(path.parent.name for path in paths()) == dict.fromkeys(SPLITS["train"] + SPLITS["test"], 6)
    assert not set(SPLITS["train"]) & set(SPLITS["test"])
    assert (len(paths("train")), len(paths("test"))) == (54, 18)
    assert paths() == sorted(paths("train") + paths("test"))


def test_unknown_split_is_named():
    with pytest.raises(ValueError, match=r"'validation'.*train, test, all"):
        paths("validation")


def test_listing_the_corpus_does_not_import_jax():
    code = "import sys, hlo_texts; hlo_texts.paths(); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1]).returncode == 0


def test_files_are_the_bundled_programs():
    assert {key_of(path) for path in paths()} == set(BUNDLED)


@pytest.mark.skipif(jaxlib.__version__ != "0.10.2", reason="the committed text comes from jaxlib 0.10.2")
def test_files_are_up_to_date():
    stale = [key_of(path) for path in paths() if path.read_text() != make.hlo_text(PROGRAMS[key_of(path)])]
    assert not stale, "run python -m hlo_texts.make"


def test_extra_programs_stay_out_of_the_test_families():
    extra = [program for program in PROGRAMS.values() if not program.bundled]
    assert len(extra) >= 30
    assert {program.family for program in extra} <= set(SPLITS["train"])


def test_types_and_operations_are_covered():
    texts = [path.read_text() for path in paths()]
    for dtype in ("bf16", "f64"):
        assert sum(f"{dtype}[" in text.partition("\n")[0] for text in texts) >= 5
    operations = set(re.findall(r" ([a-z-]+)\(", "".join(texts)))
    wanted = (
        "while conditional scatter gather dynamic-update-slice reduce-window sort topk pad dot convolution"
    )
    assert operations >= set(wanted.split())
    assert not [text for text in texts if re.search(r"custom-call|metadata=|\.py\b|\{\.\.\.\}", text)]


@pytest.mark.parametrize(
    "key", ["attention/causal_self_attention", "geometry/sinkhorn", "statistics/chain_diagnostics_f64"]
)
def test_variants_repeat_and_change_shapes_but_not_the_scale_of_work(key):
    program = PROGRAMS[key]
    shapes, work = set(), []
    for variant in range(4):
        function, args = program.build(variant)
        shapes.add(tuple(arg.shape for arg in args))
        with jax.enable_x64(program.x64):
            work.append(estimate_work(jax.make_jaxpr(function)(*args).jaxpr))
    assert len(shapes) == 4
    assert all(1 / 3 <= amount / work[0] <= 2 for amount in work)
    for first, again in zip(args, program.build(3)[1], strict=True):
        np.testing.assert_array_equal(first, again)


def test_arguments_are_meaningful():
    _, (preference, weights, source, _) = PROGRAMS["graphs/pagerank_f64"].build(1)
    assert weights.dtype == np.float64 and weights.min() > 0
    assert source.min() >= 0 and len(preference) // 2 < source.max() < len(preference)


def test_training_set_leaves_out_the_test_families(tmp_path, monkeypatch):
    chosen = ["optimisers/adamw", "optimisers/lamb", "recurrent/lstm"]
    monkeypatch.setattr(make, "PROGRAMS", {key: PROGRAMS[key] for key in chosen})
    make.main(["--training-set", str(tmp_path), "--variants", "2"])
    written = sorted(key_of(path) for path in tmp_path.rglob("*.hlo"))
    assert written == [f"{key}.{variant}" for key in chosen[:2] for variant in (0, 1)]


@pytest.mark.parametrize("argv", [["--variants", "2"], ["--training-set", "unused", "--variants", "0"]])
def test_bad_options_are_refused(argv, capsys):
    with pytest.raises(SystemExit):
        make.main(argv)
    assert "error: --variants" in capsys.readouterr().err
