"""Write the reference cases for the modules' second derivatives: python make_second_order.py FOLDER

It needs torch and safetensors. A case's loss is the sum, over the inputs that are not masks, of
sum(direction * d sum(output * cotangent) / d input), and its gradients are computed in float64.

Most cases take their parameters and inputs from a first-order case in the folder `cases` beside this script. The
formulas below must first reproduce that case's output and gradients.
"""

import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import save_file

REUSED = {
    "modules": (
        "attention_gated",
        "attention_ungated",
        "multiplication_batched",
        "multiplication_incoming_split",
        "multiplication_outgoing_fused",
        "multiplication_outgoing_split",
        "outer_product_mean",
        "pair_block_split",
        "self_attention",
        "self_attention_gated_causal",
        "transition",
        "triangle_attention_batched",
        "triangle_attention_ending",
        "triangle_attention_starting",
    ),
    "pairformer": ("boltz_outer", "openfold3"),
}


def under(prefix, entries):
    return {key.removeprefix(f"{prefix}/"): x for key, x in entries.items() if key.startswith(f"{prefix}/")}


def prefixed(prefix, entries):
    return {f"{prefix}/{key}": x for key, x in entries.items()}


# The formulas. `p` maps a module's parameter paths to their values, and `o` holds a case's options.


def linear(p, name, x):
    return x @ p[f"{name}/weights"] + p.get(f"{name}/bias", 0)


def norm(p, name, x):
    centered = x - x.mean(-1, keepdim=True)
    normed = centered / (centered.square().mean(-1, keepdim=True) + 1e-5).sqrt()
    return normed * p[f"{name}/scale"] + p[f"{name}/offset"]


def conv(p, o, x, mask=None):
    rank = p["weights"].ndim - 2
    reach = o["dilation"] * (o["kernel"] - 1)
    x = x if mask is None else x * mask[..., None]
    padded = F.pad(x.movedim(-1, 1), (reach // 2, reach - reach // 2) * rank)
    weights = p["weights"].movedim((-1, -2), (0, 1))
    return (F.conv1d if rank == 1 else F.conv2d)(padded, weights, p["bias"], dilation=o["dilation"]).movedim(1, -1)


def attend(q, k, v, bias, mask, causal=False):
    """q, k and v are [..., positions, H, d]; the bias and the mask broadcast to [..., H, Q, K]."""
    logits = torch.einsum("...qhd,...khd->...hqk", q, k) / q.shape[-1] ** 0.5 + bias
    if mask is not None:
        # A query with no keys left gets constant logits, and so attends uniformly.
        logits = logits.where(mask != 0, -torch.inf).where((mask != 0).any(-1, keepdim=True), 0)
    if causal:
        logits = logits.where(torch.ones_like(logits).tril() != 0, -torch.inf)
    return torch.einsum("...hqk,...khd->...qhd", logits.softmax(-1), v)


def gated_attention(p, query, memory, bias=0, mask=None):
    def heads(name, x):
        return torch.einsum("...c,chd->...hd", x, p[f"{name}_w"]) + p.get(f"{name}_b", 0)

    attended = attend(heads("query", query), heads("key", memory), heads("value", memory), bias, mask)
    if "gating_w" in p:
        attended = attended * heads("gating", query).sigmoid()
    return torch.einsum("...hd,hdc->...c", attended, p["output_w"]) + p.get("output_b", 0)


def self_attention(p, o, x, mask=None):
    kept = torch.ones(x.shape[-2], x.shape[-2])
    kept = kept.tril() if o.get("causal") else kept
    kept = kept if mask is None else kept * mask[..., None, None, :]
    q, k, v = (linear(p, name, x).unflatten(-1, (o["heads"], -1)) for name in ("query", "key", "value"))
    attended = attend(q, k, v, 0, kept, o.get("causal")).flatten(-2)
    return linear(p, "fc", attended * linear(p, "gate", x).sigmoid() if "gate/weights" in p else attended)


def triangle_multiplication(p, pair, mask, direction):
    fused = "projection/weights" in p
    x = norm(p, "left_norm_input" if fused else "layer_norm_input", pair)

    def edges(side):
        return mask[..., None] * linear(p, f"{side}gate", x).sigmoid() * linear(p, f"{side}projection", x)

    a, b = edges("").chunk(2, -1) if fused else (edges("left_"), edges("right_"))
    triangles = torch.einsum("...ikc,...jkc->...ijc" if direction == "outgoing" else "...kjc,...kic->...ijc", a, b)
    normed = norm(p, "center_norm" if fused else "center_layer_norm", triangles)
    return linear(p, "gating_linear", x).sigmoid() * linear(p, "output_projection", normed)


def triangle_attention(p, pair, mask, node, transpose_bias=False):
    if node == "ending":
        return triangle_attention(p, pair.transpose(-3, -2), mask.mT, "starting", transpose_bias).transpose(-3, -2)
    x = norm(p, "query_norm", pair)
    bias = (x @ p["feat_2d_weights"]).movedim(-1, -3).unsqueeze(-4)
    return gated_attention(under("attention", p), x, x, bias.mT if transpose_bias else bias, mask[..., None, None, :])


def transition(p, x):
    x = norm(p, "input_layer_norm", x)
    hidden = linear(p, "transition1", x)
    hidden = F.silu(linear(p, "swiglu_gate", x)) * hidden if "swiglu_gate/weights" in p else hidden.relu()
    return linear(p, "transition2", hidden)


def with_transition(p, o, x, mask):
    return x + transition(p, x) * (mask[..., None] if o.get("mask_transition") else 1)


def pair_block(p, o, pair, mask):
    for direction in ("outgoing", "incoming"):
        pair = pair + triangle_multiplication(under(f"triangle_multiplication_{direction}", p), pair, mask, direction)
    for node, transposes in (("starting", False), ("ending", o.get("transpose_bias"))):
        pair = pair + triangle_attention(under(f"triangle_attention_{node}_node", p), pair, mask, node, transposes)
    return with_transition(under("pair_transition", p), o, pair, mask)


def pair_stack(p, o, pair, mask):
    for i in range(o["blocks"]):
        pair = pair_block(under(f"block{i}", p), o, pair, mask)
    return pair


def outer_product_mean(p, o, msa, mask):
    x = norm(p, "layer_norm_input", msa)
    a, b = (mask[..., None] * linear(p, f"{side}_projection", x) for side in ("left", "right"))
    total = torch.einsum("...sia,...sjb,abc->...ijc", a, b, p["output_w"])
    count = (mask.mT @ mask)[..., None]
    if o.get("divide_first"):
        return total / count.clamp(min=1) + p["output_b"]
    return (total + p["output_b"]) / (count + 1e-3)


def attention_pair_bias(p, single, pair, mask):
    x = norm(p, "query_norm", single)
    bias = (norm(p, "feat_2d_norm", pair) @ p["feat_2d_weights"]).movedim(-1, -3)
    return gated_attention(under("attention", p), x, x, bias, mask[..., None, None, :])


def pairformer_stack(p, o, single, pair, mask, pair_mask):
    for i in range(o["blocks"]):
        block = under(f"block{i}", p)
        pair = pair_block(block, o, pair, pair_mask)
        single = single + attention_pair_bias(under("single_attention", block), single, pair, mask)
        single = with_transition(under("single_transition", block), o, single, mask)
    return torch.cat([single.flatten(), pair.flatten()])


FORMULAS = {
    "Conv1d": conv,
    "Conv2d": conv,
    "GatedAttention": lambda p, o, **inputs: gated_attention(p, **inputs),
    "LayerNorm": lambda p, o, x: norm(prefixed("norm", p), "norm", x),
    "Linear": lambda p, o, x: linear(prefixed("linear", p), "linear", x),
    "OuterProductMean": outer_product_mean,
    "PairBlock": pair_block,
    "PairStack": pair_stack,
    "PairformerStack": pairformer_stack,
    "SelfAttention": self_attention,
    "Transition": lambda p, o, x: transition(p, x),
    "TriangleAttention": lambda p, o, pair, mask: triangle_attention(p, pair, mask, o["node"]),
    "TriangleMultiplication": lambda p, o, pair, mask: triangle_multiplication(p, pair, mask, o["direction"]),
}


def gradients(loss, leaves):
    found = torch.autograd.grad(loss, list(leaves.values()), create_graph=True, materialize_grads=True)
    return dict(zip(leaves, found))


def first_order(kind, options, case):
    """The output, the parameters and inputs that have gradients, and those gradients."""
    given = {key: x.double() for key, x in case.items() if key.startswith(("param/", "input/"))}
    leaves = {key: x.requires_grad_() for key, x in given.items() if not key.endswith("mask")}
    output = FORMULAS[kind](under("param", given), options, **under("input", given))
    cotangent = case["cotangent"] if "cotangent" in case else torch.randn(output.shape)
    return output, cotangent, leaves, gradients((output * cotangent.double()).sum(), leaves)


def second_order(kind, options, case):
    output, cotangent, leaves, slopes = first_order(kind, options, case)
    directions = {name: torch.randn(x.shape) for name, x in under("input", leaves).items()}
    loss = sum((x.double() * slopes[f"input/{name}"]).sum() for name, x in directions.items())
    result = {key: x for key, x in case.items() if key.startswith(("param/", "input/"))}
    result |= {"output": output, "cotangent": cotangent}
    result |= prefixed("direction", directions) | prefixed("grad", gradients(loss, leaves))
    assert all(x.isfinite().all() for x in result.values())
    return result


def check_formula(name, kind, options, case):
    output, _, _, slopes = first_order(kind, options, case)
    assert slopes.keys() == under("grad", case).keys(), name
    for key, got in ({"output": output} | prefixed("grad", slopes)).items():
        want = case[key]
        assert got.shape == want.shape and (got - want).abs().max() <= 1e-10 * max(1, want.abs().max()), (name, key)


def reused_cases():
    cases = {}
    for file, names in REUSED.items():
        with safe_open(Path(__file__).parent / "cases" / f"{file}.safetensors", "pt") as stored:
            tensors = {key: stored.get_tensor(key) for key in stored.keys()}
            for name in names:
                description = json.loads(stored.metadata()[name])
                cases[name] = description["module"], description["options"], under(name, tensors)
                check_formula(name, *cases[name])
    return cases


def clear_rows(cases):
    """Mask whole rows in the cases that have none."""
    for name, cleared in (
        # The first query of one sequence loses its only key, and the other sequence is all padding.
        ("self_attention_gated_causal", [("mask", (0, 0)), ("mask", 1)]),
        ("openfold3", [("mask", 1), ("pair_mask", (0, 2)), ("pair_mask", (0, ..., 3))]),
        # No sequence has one of the positions, and one sequence has no positions.
        ("outer_product_mean", [("mask", (..., 4)), ("mask", 1)]),
    ):
        kind, options, case = cases.pop(name)
        for mask, index in cleared:
            case[f"input/{mask}"][index] = 0
        cases[f"{name}_empty_rows"] = kind, options, case


def random_case(kind, options, shapes, inputs):
    parameters = {key: 0.4 * torch.randn(shape) + key.endswith("scale") for key, shape in shapes.items()}
    return kind, options, prefixed("param", parameters) | prefixed("input", inputs)


def random_mask(*shape):
    """Its second row is masked whole."""
    mask = (torch.rand(shape) < 0.75).float()
    mask[..., 1, :] = 0
    return mask


def pair_block_shapes(c, heads):
    def layer(name, rows, columns):
        return {f"{name}/weights": (rows, columns), f"{name}/bias": (columns,)}

    def layer_norm(name):
        return {f"{name}/scale": (c,), f"{name}/offset": (c,)}

    multiplying = layer_norm("layer_norm_input") | layer_norm("center_layer_norm")
    for name in (
        "left_projection",
        "left_gate",
        "right_projection",
        "right_gate",
        "output_projection",
        "gating_linear",
    ):
        multiplying |= layer(name, c, c)
    split = (heads, c // heads)
    attention = {f"{name}_w": (c, *split) for name in ("query", "key", "value", "gating")}
    attention |= {"gating_b": split, "output_w": (*split, c), "output_b": (c,)}
    attending = layer_norm("query_norm") | {"feat_2d_weights": (c, heads)} | prefixed("attention", attention)
    last = layer_norm("input_layer_norm") | layer("transition1", c, 4 * c) | layer("transition2", 4 * c, c)
    shapes = prefixed("pair_transition", last)
    for direction, node in (("outgoing", "starting"), ("incoming", "ending")):
        shapes |= prefixed(f"triangle_multiplication_{direction}", multiplying)
        shapes |= prefixed(f"triangle_attention_{node}_node", attending)
    return shapes


def fresh_cases():
    sizes = {"channels": 3, "output_channels": 2}
    cases = {
        "linear": random_case("Linear", sizes, {"weights": (3, 2), "bias": (2,)}, {"x": torch.randn(2, 5, 3)}),
        "layer_norm": random_case(
            "LayerNorm", {"channels": 5}, {"scale": (5,), "offset": (5,)}, {"x": torch.randn(2, 3, 5)}
        ),
    }
    for name, positions, kernel, dilation, is_masked in (
        ("conv1d", (7,), 3, 2, False),
        ("conv1d_even_masked", (9,), 4, 3, True),
        ("conv2d_even", (4, 3), 2, 1, False),
        ("conv2d_masked", (4, 5), 3, 2, True),
    ):
        inputs = {"x": torch.randn(2, *positions, 3)} | ({"mask": random_mask(2, *positions)} if is_masked else {})
        shapes = {"weights": (kernel,) * len(positions) + (3, 2), "bias": (2,)}
        options = sizes | {"kernel": kernel, "dilation": dilation}
        cases[name] = random_case(f"Conv{len(positions)}d", options, shapes, inputs)
    shapes = prefixed("block0", pair_block_shapes(4, 2)) | prefixed("block1", pair_block_shapes(4, 2))
    inputs = {"pair": torch.randn(5, 5, 4), "mask": random_mask(5, 5)}
    inputs["mask"][:, 3] = 0
    cases["pair_stack"] = random_case("PairStack", {"blocks": 2, "channels": 4, "heads": 2}, shapes, inputs)
    return cases


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    cases = reused_cases() | fresh_cases()
    clear_rows(cases)
    tensors, descriptions = {}, {}
    for name, (kind, options, case) in cases.items():
        result = second_order(kind, options, case)
        tensors |= {f"{name}/{key}": x.detach().clone().contiguous() for key, x in result.items()}
        descriptions[name] = json.dumps({"module": kind, "options": options, "order": 2})
    save_file(tensors, Path(sys.argv[1]) / "second_order.safetensors", descriptions)
    print(f"second_order: {len(descriptions)} cases")
