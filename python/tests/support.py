"""Other projects' blocks, small and with random weights, and what the tests compare them by."""

import torch

N, PAIR, SINGLE = 6, 8, 12


def randomized(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return module


def assert_close(found, expected, tolerance=1e-4):
    assert len(found) == len(expected) > 0
    for a, b in zip(found, expected):
        assert a.shape == b.shape
        assert (a - b).abs().max() <= tolerance * b.abs().max().clamp(min=1)


def inputs(n=N):
    """The single, the pair, and their masks."""
    mask = torch.tensor([[1.0] * n, [1.0] * (n - 2) + [0.0] * 2])
    return torch.randn(2, n, SINGLE), torch.randn(2, n, n, PAIR), mask, mask[:, :, None] * mask[:, None]


def unmasked(outputs, data):
    return [outputs[0] * data[2][..., None], outputs[1] * data[3][..., None]]


def with_gradients(module, call, data):
    single, pair = (x.clone().requires_grad_() for x in data[:2])
    outputs = call(module, single, pair, *data[2:])
    loss = sum(x.sin().sum() for x in outputs)
    return [*outputs, *torch.autograd.grad(loss, [single, pair, *module.parameters()])]


# Each gives a block, and a function that calls it.
def boltz(v2=True):
    from boltz.model.layers.pairformer import PairformerLayer

    layer = PairformerLayer(SINGLE, PAIR, 3, pairwise_head_width=3, pairwise_num_heads=2, v2=v2)
    return layer, lambda m, *data, chunk_size=None, **_: m(*data, chunk_size_tri_attn=chunk_size)


def openfold3(fused=False, transition="swiglu"):
    from openfold3.core.model.latent.pairformer import PairFormerBlock

    block = PairFormerBlock(SINGLE, PAIR, 4, 3, 5, 3, 2, transition, 2, 0.25, fused, 1e9)
    return block, lambda m, *data, **options: m(*data, **options)


def protenix():
    from protenix.model.modules.pairformer import PairformerBlock

    block = PairformerBlock(3, PAIR, SINGLE, c_hidden_mul=PAIR, c_hidden_pair_att=3, no_heads_pair=2)
    return block, lambda m, s, z, mask, pair_mask, **options: m(s, z, pair_mask, **options)


def esmfold(dropout=0):
    from transformers.models.esm.configuration_esm import TrunkConfig
    from transformers.models.esm.modeling_esmfold import EsmFoldTriangularSelfAttentionBlock

    sizes = {"sequence_state_dim": SINGLE, "pairwise_state_dim": PAIR}
    config = TrunkConfig(**sizes, sequence_head_width=4, pairwise_head_width=4, dropout=dropout)
    return EsmFoldTriangularSelfAttentionBlock(config), lambda m, s, z, mask, _, **options: m(s, z, mask, **options)
