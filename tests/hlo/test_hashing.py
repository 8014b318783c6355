from hloenv_gym.hlo.hashing import module_hash
from hloenv_gym.hlo.text import parse_module, print_module
from tests.programs import CHAIN

REORDERED = """HloModule other
ENTRY start {
  p = f32[16,16] parameter(0)
  t = f32[16,16] tanh(p), metadata={op_name="x, y"}
  m = f32[16,16] multiply(t, p)
  ROOT r = f32[16,16] add(m, t)
}
"""


def hashed(text):
    return module_hash(parse_module(text))


def test_names_and_metadata_do_not_count():
    assert hashed(CHAIN) == hashed(REORDERED)


def test_opcodes_shapes_and_wiring_count():
    changes = [("tanh", "sine"), ("16,16", "16,32"), ("add(b, a)", "add(a, b)"), ("(a, x)", "(a, a)")]
    assert len({hashed(CHAIN), *(hashed(CHAIN.replace(*change)) for change in changes)}) == 5


def test_printing_keeps_the_module():
    module = parse_module(REORDERED)
    assert parse_module(print_module(module)) == module
    assert module.entry.instructions[1].attrs == {"metadata": '{op_name="x, y"}'}
