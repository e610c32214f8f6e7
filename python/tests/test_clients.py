"""Layers of projects whose names and conventions pairgrad does not know, compiled and compared with themselves."""

import copy
import importlib
import sys
import typing
from unittest.mock import MagicMock

import pytest
import torch
from support import PAIR, SINGLE, assert_close, randomized

from pairgrad.torch import accelerate, report


def imported(name, mocks):
    """Imports a package that was installed without its dependencies. The mocks are what its layers never use."""
    sys.modules.update(mocks)
    try:
        return importlib.import_module(name)
    finally:
        for each in mocks:
            del sys.modules[each]


def alphafold3():
    own = "app cli common.biomolecule configs inputs nlm plm trainer".split()
    others = "colt5_attention frame_averaging_pytorch loguru taylor_series_linear_attention torch_einops_utils".split()
    mocks = {name: MagicMock() for name in [*others, "beartype", *(f"alphafold3_pytorch.{x}" for x in own)]}
    mocks["beartype.typing"] = typing
    mocks["alphafold3_pytorch.tensor_typing"] = MagicMock(typecheck=lambda function: function, IS_DEBUGGING=False)
    return imported("alphafold3_pytorch.alphafold3", mocks)


def padded(n):
    return torch.arange(n) < torch.tensor([[n], [n - 2]])


def tracks(n):
    return {"single_repr": torch.randn(2, n, SINGLE), "pairwise_repr": torch.randn(2, n, n, PAIR), "mask": padded(n)}


def points(n):
    features = {"feats": torch.randn(2, n, SINGLE), "edges": torch.randn(2, n, n, PAIR)}
    return features | {"coors": torch.randn(2, n, 3), "mask": padded(n)}


# Each gives a layer, and a function that makes its keyword arguments for a length.
TRIANGLES = {"tri_attn_dim_head": 3, "tri_attn_heads": 2}


def pairwise_block():
    layer = alphafold3().PairwiseBlock(dim_pairwise=PAIR, **TRIANGLES)
    return layer, lambda n: {"pairwise_repr": torch.randn(2, n, n, PAIR), "mask": padded(n)}


def pairformer_stack():
    sizes = {"dim_single": SINGLE, "dim_pairwise": PAIR, "pair_bias_attn_dim_head": 4, "pair_bias_attn_heads": 3}
    return alphafold3().PairformerStack(depth=2, pairwise_block_kwargs=TRIANGLES, **sizes), tracks


def msa_module():
    sizes = {"dim_single": SINGLE, "dim_pairwise": PAIR, "dim_msa": 10, "dim_msa_input": 5}
    sizes |= {"dim_additional_msa_feats": 0, "outer_product_mean_dim_hidden": 3, "msa_pwa_heads": 2}
    layer = alphafold3().MSAModule(depth=2, msa_pwa_dim_head=3, pairwise_block_kwargs=TRIANGLES, **sizes)
    return layer, lambda n: tracks(n) | {"msa": torch.randn(2, 4, n, 5), "msa_mask": padded(4)}


def diffusion_transformer():
    sizes = {"dim": SINGLE, "dim_pairwise": PAIR, "attn_pair_bias_kwargs": {"dim_head": 4}}
    layer = alphafold3().DiffusionTransformer(depth=2, heads=3, **sizes)
    return layer, lambda n: tracks(n) | {"noised_repr": torch.randn(2, n, SINGLE)}


def en_transformer():
    package = imported("en_transformer", {"taylor_series_linear_attention": MagicMock()})
    # It takes a mask only with fewer neighbours than points.
    return package.EnTransformer(dim=SINGLE, depth=1, dim_head=32, heads=2, edge_dim=PAIR, neighbors=4), points


def invariant_point_attention():
    from invariant_point_attention import InvariantPointAttention

    def make(n):
        rotations = torch.linalg.qr(torch.randn(2, n, 3, 3)).Q
        return tracks(n) | {
            "rotations": rotations * rotations.det()[..., None, None],
            "translations": torch.randn(2, n, 3),
        }

    return InvariantPointAttention(dim=SINGLE, heads=2, pairwise_repr_dim=PAIR), make


def egnn():
    from egnn_pytorch import EGNN

    return EGNN(SINGLE, edge_dim=PAIR, m_dim=6), points


def outputs_and_gradients(layer, inputs):
    inputs = {name: x.clone().requires_grad_(x.is_floating_point()) for name, x in inputs.items()}
    outputs = layer(**inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    generator = torch.Generator().manual_seed(1)
    seeds = [torch.randn(x.shape, generator=generator) for x in outputs]
    leaves = [x for x in (*inputs.values(), *layer.parameters()) if x.requires_grad]
    # A parameter may be unused, as in the last layer of an MSA track.
    return [*outputs, *torch.autograd.grad(outputs, leaves, seeds, materialize_grads=True)]


@pytest.mark.filterwarnings("ignore:.*torch.cuda.amp.autocast:FutureWarning")
@pytest.mark.parametrize(
    "client",
    [
        pairwise_block,
        pairformer_stack,
        msa_module,
        diffusion_transformer,
        en_transformer,
        invariant_point_attention,
        egnn,
    ],
)
def test_a_compiled_layer_keeps_its_outputs_and_gradients(client):
    torch.compiler.reset()  # Past its limit of recompilations, PyTorch would run the layer as it is.
    layer, make_inputs = client()
    # En-transformer divides each point's distance from itself by 1e-8, so in float32 its own gradient is mostly noise.
    dtype = torch.float64 if client is en_transformer else torch.float32
    accelerate(accelerated := copy.deepcopy(randomized(layer).eval().to(dtype)))
    compiled = torch.compile(layer, backend="pairgrad")
    for n in (7, 11):
        inputs = {name: x.to(dtype) if x.is_floating_point() else x for name, x in make_inputs(n).items()}
        expected = outputs_and_gradients(layer, inputs)
        for each in (compiled, accelerated):
            report()
            assert_close(outputs_and_gradients(each, inputs), expected)
            assert report().taken > 20
