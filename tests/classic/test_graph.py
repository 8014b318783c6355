import random
from pathlib import Path

import numpy as np
import pytest

import hlo_texts
from hloenv_gym.classic import AltPipeline, HloEnv, HloPass, Pass
from hloenv_gym.classic.attributes import attribute_counts, attributes
from hloenv_gym.hlo.text import parse_module


def operands(graph, node):
    return graph.in_edge_indices[graph.in_edge_offsets[node] : graph.in_edge_offsets[node + 1]].tolist()


def opcodes_inside(graph, fusion):
    nodes = graph.node_features
    return [graph.opcode_names[each] for each in nodes.opcodes[nodes.gids == nodes.fused_comp_ids[fusion]]]


def test_features_of_a_known_module(small):
    graph = HloEnv(
        small.replace("t = f32[6,5,4]{2,1,0}", "t = f32[6,5,4]{1,0,2}"), "txt", "cpu"
    ).get_hlo_graph()
    nodes, edges = graph.node_features, graph.in_edge_features
    at = {name.partition(".")[0]: uid for uid, name in zip(nodes.uids, nodes.names)}
    assert operands(graph, at["m"]) == [at["e"], at["x"]]
    assert (nodes.num_users[at["e"]], nodes.out_tensor_sizes[at["e"]], nodes.in_tensor_sizes[at["r"]]) == (
        3,
        360,
        61,
    )
    assert np.flatnonzero(nodes.has_max_out_tensor).tolist() == [at["e"]]
    assert (nodes.gids[at["x"]], nodes.gids[at["sum"]]) == (0, 1)
    assert nodes.normalized_num_group_inst[at["sum"]] == pytest.approx(1 / 3)
    edge = graph.in_edge_offsets[at["s"]]
    assert edges.dims.reshape(-1, 8)[edge].tolist() == [6, 5, 4, -1, -1, -1, -1, -1]
    assert edges.layouts.reshape(-1, 8)[edge].tolist() == [1, 0, 2, -1, -1, -1, -1, -1]
    assert edges.lehmercodes.reshape(-1, 8)[edge].tolist() == [0, 1, 0, 0, 0, 0, 0, 0]
    assert (edges.dtypes[edge], edges.get_tensor_size(edge)) == (11, 120)
    start = nodes.num_opcode_attrs[: 2 * at["s"]].sum()
    assert nodes.opcode_attrs[start : start + 10].tolist() == [0, 6, 2, 0, 5, 1, 0, 4, 1, -1]


def test_operand_0_is_the_original_and_operand_1_holds_the_fused_kernel(small):
    env = HloEnv(small, "txt", "cpu")
    env.run(AltPipeline(Pass(HloPass.GeneralFusion())))
    graph = env.get_hlo_graph()
    original, rewritten, *_ = operands(graph, graph.alternative_indices[0])
    opcode = graph.opcode_names[graph.node_features.opcodes[original]]
    assert opcode != "fusion"
    assert {opcode, "reduce"} <= set(opcodes_inside(graph, rewritten))
    assert set(graph.in_edge_features.types) == {0, 1}
    assert set(env.get_hlo_graph(inline_fused_comp=True).in_edge_features.types) == {0, 1, 2}


@pytest.mark.parametrize("name", ["convolution/residual_block", "graphs/pagerank_f64", "losses/focal_grad"])
def test_arrays_agree_with_each_other_in_every_round(name, usual_loop):
    rng, rounds = random.Random(0), []

    def choose(graph, node):
        if graph not in rounds:
            rounds.append(graph)
        return rng.randrange(graph.node_features.num_operands[node])

    usual_loop(HloEnv(Path(hlo_texts.__file__).parent / f"{name}.hlo", "cpu"), choose)
    assert rounds
    for graph in rounds:
        nodes, ins, outs = graph.node_features, graph.in_edge_features, graph.out_edge_features
        assert sorted(ins.uids) == sorted(outs.uids)
        assert len(ins.dims) == len(ins.layouts) == len(ins.lehmercodes) == 8 * graph.in_edge_offsets[-1]
        assert len(nodes.opcode_attrs) == nodes.num_opcode_attrs.sum()
        assert nodes.opcodes.all()
        assert np.flatnonzero(nodes.is_alternative).tolist() == sorted(graph.alternative_indices)
        assert nodes.num_operands[graph.alternative_indices].tolist() == list(
            map(len, graph.alternative_choices)
        )


def test_a_convolutions_attributes():
    line = (
        "  ROOT c = f32[1]{0} convolution(x, y), window={size=3x5 stride=2x1 pad=0_1x-1_2}, "
        "dim_labels=b01f_01io->bf01, feature_group_count=4"
    )
    values = attributes(parse_module(f"HloModule m\nENTRY main {{\n{line}\n}}").entry.instructions[0])
    assert attribute_counts("convolution") == (16, 24 * 7)
    assert values[:16] == [3, 2, 0, 1, 1, 1, 0, 5, 1, -1, 2, 1, 1, 0, 4, 1]
    axes = np.reshape(values[16:], (3, 8, 7)).argmax(-1)
    assert axes[:, :5].tolist() == [[0, 3, 1, 2, 6], [2, 3, 0, 1, 6], [0, 1, 2, 3, 6]]
