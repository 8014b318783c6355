import gzip
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hloenv_gym.fusion.emit import fused_module
from hloenv_gym.fusion.policies import pick_first
from hloenv_gym.hlo.hashing import module_hash
from hloenv_gym.hlo.source import Source, find_sources
from hloenv_gym.hlo.text import parse_module, print_module
from hloenv_gym.xla.convert import to_proto
from hloenv_gym.xla.ingest import normalise


def program(x, y):
    z = jax.lax.fori_loop(0, 3, lambda _, z: jnp.tanh(z) + x, x)
    return jax.nn.softmax(z.T @ y), jnp.exp(x.T).reshape(-1) * 2, jax.lax.top_k(x, 2)[0]


ARGUMENTS = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((8, 6), (8, 5))]
LOWERED = jax.jit(program).lower(*ARGUMENTS)
HLO, STABLEHLO = LOWERED.as_text("hlo"), LOWERED.as_text()
LOG = 'I0102 03:04:05.678 12 dump.cc:9] wrote "the HloModule" {of f\n'

WAYS_TO_SAVE = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big end": lambda text: b"\xfe\xff" + text.encode("utf-16-be"),
    "UTF-16, no mark": lambda text: text.encode("utf-16-le"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n\n" + text.replace("\n", "\n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "indented": lambda text: ("    " + text.replace("\n", "\n    ")).encode(),
    "no-break spaces": lambda text: text.replace("\n  ", "\n\xa0\xa0").encode(),
    "comments": lambda text: ("// HloModule old\n" + text.replace("\n", " // d\xe9j\xe0 }\n")).encode(
        "cp1252"
    ),
    "log lines": lambda text: (LOG + text + LOG).encode(),
    "log prefix": lambda text: ("I0102 03:04:05.678 12 dump.cc:9] " + text).encode(),
    "Markdown": lambda text: f"# Slow\n\nIt's this:\n\n```text\n{text}\n```\n\nThanks (really)\n".encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
}


def hash_of(data):
    return module_hash(parse_module(normalise("test", data)[0]))


def wrapped(message):
    """As the first field of another proto."""
    length, prefix = len(message), b"\n"
    while length >= 0x80:
        length, prefix = length >> 7, prefix + bytes([length & 0x7F | 0x80])
    return prefix + bytes([length]) + message


@pytest.mark.parametrize("text", [HLO, STABLEHLO], ids=["HLO", "StableHLO"])
@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_every_way_of_saving_gives_the_same_hash(way, text):
    assert hash_of(WAYS_TO_SAVE[way](text)) == hash_of(HLO.encode())


def test_every_form_gives_the_same_hash():
    proto = to_proto(HLO)
    texts = [
        LOWERED.as_text("hlo", debug_info=True),
        LOWERED.as_text(debug_info=True),
        f"```mlir\n{LOWERED.as_text(debug_info=True)}```\n",
        LOWERED.compiler_ir("hlo").get_hlo_module().to_string(),
        HLO.partition("\n")[2],
    ]
    forms = [proto, wrapped(proto), wrapped(wrapped(proto)), gzip.compress(proto)]
    assert {hash_of(data) for data in [*forms, *map(str.encode, texts)]} == {hash_of(HLO.encode())}
    assert hash_of(HLO.replace("tanh(", "sine(").encode()) != hash_of(HLO.encode())


def test_a_path_with_spaces_and_accents_loads(measurer, tmp_path):
    path = tmp_path / "mes modèles" / "été 1.HLO.gz"
    path.parent.mkdir()
    path.write_bytes(gzip.compress(HLO.encode()))
    [source] = find_sources(tmp_path)
    assert measurer.load(source).hash == measurer.load(*find_sources(STABLEHLO)).hash == hash_of(HLO.encode())


def test_a_dump_folder_gives_each_module_once_with_its_constants(tmp_path):
    script = (
        "import jax, numpy as np\n"
        "jax.jit(lambda x: jax.numpy.exp(x) * np.arange(100, 200, dtype='f4'))(np.ones(100, 'f4'))"
    )
    flags = f"--xla_dump_to={tmp_path} --xla_dump_hlo_as_text --xla_dump_hlo_as_proto"
    flags += " --xla_dump_hlo_pass_re=fusion"
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "XLA_FLAGS": flags}, check=True)
    [source] = find_sources(tmp_path)
    text, notes = normalise(source.name, source.read())
    assert "before_optimizations" in source.name and "197, 198, 199" in text and not notes
    os.remove(source.name)
    [source] = find_sources(tmp_path)
    assert normalise(source.name, source.read())[1] == [
        "filled 1 constant printed as {...} with seeded values"
    ]


def test_a_folder_leaves_out_prose_and_hidden_files_but_not_damaged_modules(tmp_path):
    files = {"a.txt": HLO, "b.mlir": STABLEHLO, "empty.txt": "", "junk.hlo": "?"}
    for name, text in {**files, "LICENSE.txt": "Apache", "._a.txt": HLO, "a.plan.json": "{}"}.items():
        (tmp_path / name).write_text(text)
    assert [os.path.basename(source.name) for source in find_sources(tmp_path)] == list(files)


def test_compiled_and_saved_modules_are_opened_and_compute_the_same(measurer, measured, outputs_of):
    problem = measurer.load(Source("test", HLO))
    saved = print_module(fused_module(problem.start().play(pick_first), metadata=True))
    for text in (LOWERED.compile().as_text(), saved):
        assert " fusion(" in text
        opened = measurer.load(Source("test", text))
        assert " fusion(" not in opened.text and "already fused" in opened.notes[0]
        assert len(opened.play(pick_first).decisions) >= len(problem.play(pick_first).decisions) // 2
        for found, expected in zip(outputs_of(text, *ARGUMENTS), program(*ARGUMENTS), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-4)
        assert measured(text).status == "ok"


def test_a_bitcast_keeps_its_meaning_without_layouts(outputs_of):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    text = """HloModule m, is_scheduled=true
    ENTRY e {
      x = f32[2,3,4]{2,1,0} parameter(0)
      moved = f32[2,3,4]{1,0,2} copy(x)
      a = f32[3,4,2]{0,2,1} bitcast(moved)
      b = s32[24]{0} bitcast(a)
      ROOT t = (f32[3,4,2]{0,2,1}, s32[24]{0}) tuple(a, b)
    }"""
    in_memory = x.transpose(2, 0, 1)
    a, b = outputs_of(text, x)
    np.testing.assert_array_equal(a, in_memory.transpose(2, 0, 1))
    np.testing.assert_array_equal(b, in_memory.ravel().view(np.int32))


PLAIN = """HloModule m
ENTRY e {
  %t = (f32[4], (f32[4], s32[])) parameter(0)
  %a = f32[4] get-tuple-element(%t), index=0
  %u = (f32[4], s32[]) get-tuple-element(%t), index=1
  %b = f32[4] get-tuple-element(%u), index=0
  ROOT %r = f32[4] subtract(%a, %b)
}"""


@pytest.mark.parametrize(
    "text",
    [
        'HloModule m\nENTRY e {\n %t = (f32[4], (f32[4], s32[])) parameter(0), metadata={op_name="t#0 ..."}\n'
        " ROOT %r = f32[4] subtract(%t#0, %t#1#0)\n}",
        PLAIN.replace(
            "%a, %b)", 'f32[4]{0} %a, f32[4]{0} %b), metadata={op_name="a" made_up={1,"}"} later=3}'
        ),
        PLAIN.replace("%a, %b)", "%a, %b), outer_dimension_partitions={2}, sharding={replicated}"),
        PLAIN.replace("%a, %b)", '%a, %b), backend_config={"a":\n  {"b": "}"}\n}'),
        PLAIN.replace("HloModule m", 'HloModule m, backend_config={"a":1}, is_scheduled=true'),
    ],
)
def test_text_of_other_xla_versions_gives_the_same_hash(text):
    assert hash_of(text.encode()) == hash_of(PLAIN.encode())
