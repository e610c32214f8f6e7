"""The formulas of pairgrad's modules in PyTorch, and their cells."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import layers
import torch
import torch.nn.functional as F
from cells import Function, Shapes, module_cell
from inputs import Shape, f32, f64, fixed, padded, real
from layers import Params
from time_peer import torch_backend
from torch import Tensor

sdpa = F.scaled_dot_product_attention
eager = torch_backend(fused_attention=False)
batched = replace(eager, einsum=lambda equation, *x: torch.einsum(re.sub(r"(\w+)", r"...\1", equation), *x))


def norm_shapes(name: str, c: int) -> Shapes:
    return {f"{name}/scale": (c,), f"{name}/offset": (c,)}


def dense_shapes(name: str, c: int, out: int) -> Shapes:
    return {f"{name}/weights": (c, out), f"{name}/bias": (out,)}


def transition_shapes(c: int) -> Shapes:
    return (
        norm_shapes("input_layer_norm", c)
        | dense_shapes("transition1", c, 4 * c)
        | dense_shapes("transition2", 4 * c, c)
    )


def transition(p: Params, x: Tensor, mask: Tensor | None = None) -> Tensor:
    return layers.transition(eager, p, x)


multiplication = partial(layers.triangle_multiplication, batched)


def attention(attend: Function, p: Params, z: Tensor, mask: Tensor | None = None, ending: bool = False) -> Tensor:
    """As in layers.py, but with any leading axes."""
    if ending:
        return attention(attend, p, z.transpose(-3, -2), None if mask is None else mask.mT).transpose(-3, -2)
    x = layers.norm(eager, p, "query_norm", z)
    bias = torch.einsum("...qkc,ch->...hqk", x, p["feat_2d_weights"]).contiguous().unsqueeze(-4)
    if mask is not None:
        bias = bias + (mask[..., None, None, :] - 1) * 1e9
    return gated_attention(attend, layers.scope(p, "attention"), x, bias)


def gated_attention(attend: Function, p: Params, x: Tensor, bias: Tensor) -> Tensor:
    def project(name: str) -> Tensor:
        w, b = p[f"{name}_w"], p.get(f"{name}_b")
        return F.linear(x, w.flatten(1).T, b if b is None else b.flatten()).unflatten(-1, w.shape[1:])

    q, k, v = (project(name).transpose(-3, -2) for name in ("query", "key", "value"))
    heads = attend(q, k, v, bias).transpose(-3, -2) * project("gating").sigmoid()
    return F.linear(heads.flatten(-2), p["output_w"].flatten(0, 1).T, p.get("output_b"))


def plain(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    return ((q * q.shape[-1] ** -0.5) @ k.mT + bias).softmax(-1) @ v


def block(attend: Function, p: Params, z: Tensor, mask: Tensor) -> Tensor:
    z = z + multiplication(layers.scope(p, "triangle_multiplication_outgoing"), z, mask)
    z = z + multiplication(layers.scope(p, "triangle_multiplication_incoming"), z, mask, incoming=True)
    z = z + attention(attend, layers.scope(p, "triangle_attention_starting_node"), z, mask)
    z = z + attention(attend, layers.scope(p, "triangle_attention_ending_node"), z, mask, ending=True)
    return z + transition(layers.scope(p, "pair_transition"), z)


def either(f: Function) -> tuple[Function, Function]:
    return partial(f, plain), partial(f, sdpa)


def pair_cells(size: str, which: str, batch: Shape, n: int, c: int, padding: int, dtype: torch.dtype = f32) -> None:
    """`which` has a letter for each of multiplication, attention, transition and block."""
    inputs = [real((*batch, n, n, c), dtype), padded((*batch, n, n), 2, padding, dtype)]
    kinds: list[tuple[str, Shapes, Sequence[Function]]] = [
        ("multiplication", layers.parameter_shapes("triangle_multiplication", c), [multiplication]),
        ("attention", layers.parameter_shapes("triangle_attention", c), either(attention)),
        ("transition", transition_shapes(c), [transition]),
        ("block", layers.parameter_shapes("pair_block", c), either(block)),
    ]
    for name, shapes, functions in kinds:
        if name[0] in which:
            module_cell(f"module/{name}_{size}", shapes, c, inputs, *functions, dtype=dtype)


def outer_product_mean(p: Params, msa: Tensor, mask: Tensor) -> Tensor:
    x = layers.norm(eager, p, "layer_norm_input", msa)
    left, right = (mask[..., None] * layers.dense(eager, p, f"{side}_projection", x) for side in ("left", "right"))
    outer = torch.einsum("sia,sjb->ijab", left, right).flatten(2)
    return F.linear(outer, p["output_w"].flatten(0, 1).T, p["output_b"]) / ((mask.T @ mask)[..., None] + 1e-3)


def attention_pair_bias(attend: Function, p: Params, single: Tensor, pair: Tensor, mask: Tensor) -> Tensor:
    bias = (layers.norm(eager, p, "feat_2d_norm", pair) @ p["feat_2d_weights"]).permute(2, 0, 1) + (mask - 1) * 1e9
    return gated_attention(attend, layers.scope(p, "attention"), layers.norm(eager, p, "query_norm", single), bias)


def self_attention(heads: int, p: Params, x: Tensor, mask: Tensor | None = None) -> Tensor:
    """Causal if there is no mask."""
    q, k, v = (
        layers.dense(eager, p, f"self/{name}", x).unflatten(-1, (heads, -1)).transpose(1, 2)
        for name in ("query", "key", "value")
    )
    attended = sdpa(q, k, v, is_causal=True) if mask is None else sdpa(q, k, v, mask[:, None, None, :] > 0)
    gate = layers.dense(eager, p, "self/gate", x).sigmoid()
    return layers.dense(eager, p, "self/fc", attended.transpose(1, 2).flatten(2) * gate)


def self_shapes(c: int) -> Shapes:
    return {
        k: v for name in ("query", "key", "value", "gate", "fc") for k, v in dense_shapes(f"self/{name}", c, c).items()
    }


def module_cells() -> None:
    pair_cells("12x16", "b", (), 12, 16, 1)
    pair_cells("64x32", "b", (), 64, 32, 8)
    pair_cells("64x32_unpadded", "mab", (), 64, 32, 0)
    pair_cells("64x32_f64", "matb", (), 64, 32, 8, f64)
    pair_cells("32_of_20x32", "matb", (32,), 20, 32, 2)
    pair_cells("173x48", "mat", (), 173, 48, 21)
    pair_cells("50x20", "b", (), 50, 20, 6)
    pair_cells("32x384", "mat", (), 32, 384, 4)
    pair_cells("700x16", "mt", (), 700, 16, 87)
    pair_cells("250x16", "a", (), 250, 16, 31)
    module_cell(
        "module/attention_700x16_forward",
        layers.parameter_shapes("triangle_attention", 16),
        16,
        [fixed((700, 700, 16))],
        partial(attention, sdpa),
    )

    for s, n, c, out in (8, 24, 32, 32), (64, 96, 64, 128), (1, 128, 64, 32):
        shapes = norm_shapes("layer_norm_input", c) | {"output_w": (32, 32, out), "output_b": (out,)}
        shapes |= dense_shapes("left_projection", c, 32) | dense_shapes("right_projection", c, 32)
        module_cell(
            f"module/outer_product_mean_{s}x{n}x{c}to{out}",
            shapes,
            c,
            [real((s, n, c)), padded((s, n), 1, n // 8)],
            outer_product_mean,
        )

    for n, c, pair in (32, 64, 16), (200, 384, 128):
        shapes = norm_shapes("query_norm", c) | norm_shapes("feat_2d_norm", pair) | {"feat_2d_weights": (pair, 16)}
        shapes |= {f"attention/{name}_w": (c, 16, c // 16) for name in ("query", "key", "value", "gating")}
        shapes |= {"attention/query_b": (16, c // 16), "attention/output_w": (16, c // 16, c)}
        module_cell(
            f"module/attention_pair_bias_{n}x{c}x{pair}",
            shapes,
            c,
            [real((n, c)), real((n, n, pair)), padded((n,), 1, n // 8)],
            *either(attention_pair_bias),
        )

    for b, n, c, h in (4, 16, 32, 4), (16, 128, 256, 8), (1, 1024, 256, 4), (1, 200, 768, 12):
        module_cell(
            f"module/self_attention_{b}x{n}x{c}",
            self_shapes(c),
            c,
            [real((b, n, c)), padded((b, n), 1, n // 8)],
            partial(self_attention, h),
        )
    module_cell(
        "module/self_attention_causal_1x1024x256",
        self_shapes(256),
        256,
        [real((1, 1024, 256))],
        partial(self_attention, 4),
    )
    module_cell("module/transition_single_200x768", transition_shapes(768), 768, [real((200, 768))], transition)
