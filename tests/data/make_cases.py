"""Write the reference cases that come from Boltz, OpenFold3 and PyTorch: python make_cases.py FOLDER

It needs torch, safetensors, boltz 2.2.1 and openfold3 0.5.1. The last two can be installed without their dependencies,
beside scipy, einops, ml-collections, biotite and gemmi. Both cast to float32 here and there, which is undone while they
run, so that every case is exact in float64.
"""

import json
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from boltz.model.layers import outer_product_mean as boltz_opm
from boltz.model.layers import pairformer as boltz
from einops import rearrange
from openfold3.core.model.latent import pairformer as of3
from openfold3.core.model.layers import outer_product_mean as of3_opm
from safetensors.torch import save_file
from torch.nn.attention import SDPBackend, sdpa_kernel

tensors, descriptions = {}, {}


def random(*shape):
    return torch.randn(shape).double()


def add_case(name, kind, options, inputs, run, module=None, ours=lambda p: {}, order=1):
    """`ours` turns the module's parameters, or their gradients, into pairgrad's. Order 2 is as in
    make_second_order.py."""
    parameters = dict(module.double().eval().named_parameters()) if module else {}
    for parameter in parameters.values():
        parameter.data = (0.4 * torch.randn(parameter.shape)).double()
    watched = {key: x.requires_grad_() for key, x in inputs.items() if "mask" not in key}
    with mock.patch.object(torch.Tensor, "float", torch.Tensor.double):
        results = run(*inputs.values())
    output = torch.cat([x.flatten().double() for x in results]) if isinstance(results, tuple) else results.double()
    cotangent = random(*output.shape)
    case = {"output": output, "cotangent": cotangent.float()}
    case |= {f"input/{key}": x.float() for key, x in inputs.items()}
    case |= {f"param/{key}": x.float() for key, x in ours(parameters).items()}
    if output.requires_grad:
        loss = (output * cotangent).sum()
        if order == 2:
            slopes = torch.autograd.grad(loss, list(watched.values()), create_graph=True)
            directions = {key: random(*x.shape) for key, x in watched.items()}
            case |= under("direction", {key: x.float() for key, x in directions.items()})
            loss = 0 * loss + sum((x * slope).sum() for x, slope in zip(directions.values(), slopes))
        loss.backward()
        case |= {f"grad/input/{key}": x.grad for key, x in watched.items()}
        case |= {f"grad/param/{key}": x for key, x in ours({k: p.grad for k, p in parameters.items()}).items()}
    tensors.update({f"{name}/{key}": x.detach().clone().contiguous() for key, x in case.items()})
    descriptions[name] = json.dumps({"module": kind, "options": options} | ({"order": 2} if order == 2 else {}))


def under(prefix, entries):
    return {f"{prefix}/{key}": x for key, x in entries.items()}


def norm(p, name):
    return {"scale": p[f"{name}.weight"], "offset": p[f"{name}.bias"]}


def attention(p, names, heads):
    q, k, v, g, o = (p[f"{name}.weight"].T for name in names)
    split = {"query_w": q, "key_w": k, "value_w": v, "gating_w": g}
    result = {key: x.unflatten(1, (heads, -1)) for key, x in split.items()} | {"output_w": o.unflatten(0, (heads, -1))}
    if f"{names[0]}.bias" in p:
        result["query_b"] = p[f"{names[0]}.bias"].unflatten(0, (heads, -1))
    return under("attention", result)


def transition(p, name, layers):
    result = under("input_layer_norm", norm(p, f"{name}.{layers[0]}"))
    for ours, theirs in zip(("swiglu_gate", "transition1", "transition2"), layers[1:]):
        result[f"{ours}/weights"] = p[f"{name}.{theirs}.weight"].T
    return result


def multiplication(p, name, is_boltz):
    def w(layer):
        return p[f"{name}.{layer}.weight"].T

    values = w("p_in").chunk(2, 1) if is_boltz else (w("linear_a_p"), w("linear_b_p"))
    gates = w("g_in").chunk(2, 1) if is_boltz else (w("linear_a_g"), w("linear_b_g"))
    result = {"output_projection/weights": w("p_out" if is_boltz else "linear_z")}
    result["gating_linear/weights"] = w("g_out" if is_boltz else "linear_g")
    for side, value, gate in zip(("right", "left") if name.endswith("_in") else ("left", "right"), values, gates):
        result |= {f"{side}_projection/weights": value, f"{side}_gate/weights": gate}
    stem = f"{name}.norm" if is_boltz else f"{name}.layer_norm"
    result |= under("layer_norm_input", norm(p, f"{stem}_in"))
    return result | under("center_layer_norm", norm(p, f"{stem}_out"))


def block(p, start, is_boltz):
    pair = start if is_boltz else f"{start}pair_stack."
    swiglu = ("layer_norm", "swiglu.linear_a", "swiglu.linear_b", "linear_out")
    swiglu = ("norm", "fc1", "fc2", "fc3") if is_boltz else swiglu
    result = under("pair_transition", transition(p, pair + ("transition_z" if is_boltz else "pair_transition"), swiglu))
    for ours, theirs in (("outgoing", "out"), ("incoming", "in")):
        result |= under(f"triangle_multiplication_{ours}", multiplication(p, f"{pair}tri_mul_{theirs}", is_boltz))
    for ours, theirs in (("starting", "start"), ("ending", "end")):
        name = f"{pair}tri_att_{theirs}"
        node = attention(p, [f"{name}.mha.linear_{x}" for x in "qkvgo"], 2)
        node["feat_2d_weights"] = p[f"{name}.{'linear' if is_boltz else 'linear_z'}.weight"].T
        result |= under(f"triangle_attention_{ours}_node", node | under("query_norm", norm(p, f"{name}.layer_norm")))
    if is_boltz and f"{start}pre_norm_s.weight" not in p:
        return result
    if is_boltz:
        names = ["pre_norm_s", "attention.proj_z.0", "attention.proj_z.1", *(f"attention.proj_{x}" for x in "qkvgo")]
    else:
        names = ["layer_norm_a", "layer_norm_z", "linear_z", *(f"mha.linear_{x}" for x in "qkvgo")]
        names = [f"attn_pair_bias.{name}" for name in names]
    names = [start + name for name in names]
    single = attention(p, names[3:], 3) | {"feat_2d_weights": p[f"{names[2]}.weight"].T}
    single |= under("query_norm", norm(p, names[0])) | under("feat_2d_norm", norm(p, names[1]))
    last = transition(p, start + ("transition_s" if is_boltz else "single_transition"), swiglu)
    return result | under("single_attention", single) | under("single_transition", last)


def add_pairformers():
    def inputs():
        # No row is masked whole: adding -1e9 to all of its logits would keep their differences.
        pair_mask = ((torch.rand(2, 5, 5) < 0.7) | torch.eye(5, dtype=torch.bool)).double()
        assert not torch.equal(pair_mask, pair_mask.mT)
        mask = torch.tensor([[1, 1, 0, 1, 1], [0, 1, 1, 1, 0]]).double()
        return {"single": random(2, 5, 6), "pair": random(2, 5, 5, 4), "mask": mask, "pair_mask": pair_mask}

    def stack(start, count, is_boltz):
        return lambda p: {
            key: x for i in range(count) for key, x in under(f"block{i}", block(p, start.format(i), is_boltz)).items()
        }

    kind = "PairformerStack"
    pair_only = {"channels": 4, "heads": 2, "attention_hidden": 6}
    both = pair_only | {"single_channels": 6, "single_heads": 3}
    module = boltz.PairformerModule(6, 4, 2, 3, pairwise_head_width=3, pairwise_num_heads=2, v2=True)
    add_case("boltz", kind, both | {"blocks": 2}, inputs(), module, module, stack("layers.{}.", 2, True))
    module = boltz.PairformerNoSeqLayer(4, pairwise_head_width=3, pairwise_num_heads=2)
    given = {key: x for key, x in inputs().items() if key.startswith("pair")}
    add_case(
        "boltz_no_single", kind, pair_only | {"blocks": 1}, given, lambda *x: (module(*x),), module, stack("", 1, True)
    )
    module = of3.PairFormerStack(6, 4, 2, 3, 5, 3, 2, 2, "swiglu", 2, 0.25, False, None, 1e9)
    options = both | {"blocks": 2, "hidden": 5, "factor": 2, "transpose_bias": True, "mask_transition": True}
    add_case("openfold3", kind, options, inputs(), module, module, stack("blocks.{}.", 2, False))


def add_outer_product_means():
    for name, module, layers in (
        ("boltz", boltz_opm.OuterProductMean(4, 3, 5), ("norm", "proj_a", "proj_b", "proj_o")),
        ("openfold3", of3_opm.OuterProductMean(4, 5, 3), ("layer_norm", "linear_1", "linear_2", "linear_out")),
    ):

        def ours(p):
            return under("layer_norm_input", norm(p, layers[0])) | {
                "left_projection/weights": p[f"{layers[1]}.weight"].T,
                "right_projection/weights": p[f"{layers[2]}.weight"].T,
                "output_w": p[f"{layers[3]}.weight"].T.unflatten(0, (3, 3)),
                "output_b": p[f"{layers[3]}.bias"],
            }

        options = {"channels": 4, "hidden": 3, "output_channels": 5, "bias": False, "divide_first": name == "boltz"}
        inputs = {"msa": random(2, 3, 6, 4), "mask": (torch.rand(2, 3, 6) < 0.6).double()}
        add_case(f"{name}_outer", "OuterProductMean", options, inputs, module, module, ours)


def with_largest_positive(columns):
    return columns.take_along_dim(columns.abs().argmax(-2, keepdim=True), -2).sign()


def svd(x):
    u, s, vh = torch.linalg.svd(x, full_matrices=False)
    return u * with_largest_positive(u), s, vh * with_largest_positive(u).mT


def eigh(x):
    values, vectors = torch.linalg.eigh(x + x.mT)
    return values, vectors * with_largest_positive(vectors)


def conv(x, weights, bias, dilation):
    run = F.conv1d if weights.ndim == 3 else F.conv2d
    weights = weights.movedim((-1, -2), (0, 1))
    return run(x.movedim(-1, 1), weights, bias, padding="same", dilation=dilation).movedim(1, -1)


def add_operations():
    """Each is the PyTorch form of the row of that name in operation_table.cpp."""
    cube = (3, 4, 5)
    picks = torch.tensor([[[2], [0], [2]]])
    rows = torch.tensor([[2, 0, 2], [2, 1, 0]])
    for name, shapes, run in (
        ("sin", [cube], torch.sin),
        ("cos", [cube], torch.cos),
        ("floor", [cube], torch.floor),
        ("isnan", [cube], lambda x: x.detach().sqrt().isnan()),
        ("atan2", [cube, (4, 1)], torch.atan2),
        ("logsumexp", [cube], lambda x: x.logsumexp(1, True)),
        ("cumsum", [cube], lambda x: x.cumsum(1)),
        ("flip", [cube], lambda x: x.flip(0, -1)),
        ("any", [cube], lambda x: (x > 1).any(1, True)),
        ("all", [cube], lambda x: (x > -1).all(1, True)),
        ("argmin", [cube], lambda x: x.argmin(1)),
        ("sum_to", [cube], lambda x: x.sum_to_size(4, 1)),
        ("cross", [(4, 3), (1, 3)], torch.linalg.cross),
        ("norm", [cube], lambda x: torch.norm(x, 2, 1, True)),
        ("norm of other orders", [cube], lambda x: sum(torch.norm(x, p, 1, True) for p in (1, 3, torch.inf))),
        ("cdist", [(2, 4, 3), (5, 3)], torch.cdist),
        ("cdist to itself", [(5, 3)], lambda x: torch.cdist(x, x)),
        ("sort", [cube], lambda x: x.sort(1).values),
        ("topk", [cube], lambda x: x.topk(2, 1).values),
        ("sort's indices, with ties", [cube], lambda x: x.floor().sort(dim=1, descending=True, stable=True).indices),
        ("take_along_dim", [cube], lambda x: x.take_along_dim(picks, 1)),
        ("scatter_add", [(3, 4), (2, 3)], lambda x, source: x.scatter_add(0, rows, source)),
        ("bucketize", [cube], lambda x: torch.bucketize(x.detach().floor(), torch.tensor([-1, 0, 0, 0.5]))),
        ("bucketize right", [cube], lambda x: torch.bucketize(x.floor(), torch.tensor([-1, 0, 0]), right=True)),
        ("linspace", [(7,)], lambda x: torch.linspace(-1, 2.5, 7, dtype=torch.float64)),
        ("eye", [(3, 5)], lambda x: torch.eye(3, 5)),
        ("soft cross_entropy", [(7, 5), (7, 5)], lambda x, t: F.cross_entropy(x, t.softmax(1), reduction="none")
         @ torch.arange(7).double() / 21),
        ("conv1d", [(2, 9, 3), (4, 3, 2), (2,)], lambda *x: conv(*x, 3)),
        ("conv2d", [(2, 5, 6, 3), (3, 2, 3, 4), (4,)], lambda *x: conv(*x, 1)),
        ("dilated conv2d", [(2, 5, 6, 3), (3, 3, 3, 4), (4,)], lambda *x: conv(*x, 2)),
        ("det", [(2, 4, 4)], torch.linalg.det),
    ):  # fmt: skip
        add_case(name, "operation", {"row": name}, {str(i): random(*shape) for i, shape in enumerate(shapes)}, run)
    for name, shape in (("tall", (2, 5, 3)), ("wide", (2, 4)), ("square", (3, 3))):
        add_case(f"svd_{name}", "svd", {}, {"0": random(*shape)}, svd)
    add_case("eigh", "eigh", {}, {"0": random(2, 4, 4)}, eigh)


def add_operations_of_two_orders():
    """Likewise, and each also at second order, where a sine after it gives even a linear one a curvature."""
    cube = (3, 4, 5)

    def regular(x):
        return x + 6 * torch.eye(x.shape[-1])

    for name, shapes, run in (
        ("remainder", [cube, (4, 1)], lambda a, b: a % torch.where(b > 0, b + 1, b - 1)),
        ("rsqrt", [cube], lambda x: (x * x + 0.5).rsqrt()),
        ("log1p", [cube], lambda x: (x * x - 0.5).log1p()),
        ("erf", [cube], torch.erf),
        ("acos", [cube], lambda x: (0.9 * x.tanh()).acos()),
        ("sign", [cube], torch.sign),
        ("leaky_relu", [cube], F.leaky_relu),
        ("clamp on one side", [cube], lambda x: x.clamp(-0.5) + 2 * x.clamp(None, 1)),
        ("masked_fill", [cube, ()], lambda x, value: x.masked_fill(x[0] > 0, value)),
        ("var", [cube], lambda x: x.var(1, keepdim=True)),
        ("stddev", [cube], lambda x: x.std(1, correction=0)),
        ("normalize", [cube], F.normalize),
        ("rms_norm", [(4, 5), (5,)], lambda x, scale: F.rms_norm(x, [5], scale, 0.1)),
        ("l1_loss", [(7,), (7,)], lambda *x: F.l1_loss(*x, reduction="none") @ torch.arange(7).double() / 21),
        ("flatten", [cube], lambda x: x.flatten(1)),
        ("rearrange", [(2, 3, 6)], lambda x: rearrange(x, "... n (h d) -> h ... 1 (d n)", h=2)),
        ("x[i]", [cube], lambda x: x[-1]),
        ("x[indices]", [cube], lambda x: x[torch.tensor([-1, 0])]),
        ("x[mask]", [cube], lambda x: x[torch.eye(3, 4, dtype=torch.bool)]),
        ("unbind", [(4, 5)], lambda x: x.unbind(1)[-1]),
        ("roll", [cube], lambda x: x.roll((1, -7), (0, -1))),
        ("inverse", [(2, 4, 4)], lambda x: regular(x).inverse()),
        ("solve", [(2, 3, 3), (3, 5)], lambda a, b: torch.linalg.solve(regular(a), b)),
        ("solve for vectors", [(3, 3, 3), (3, 3)], lambda a, b: torch.linalg.solve(regular(a), b)),
        ("causal attention with a scale", [(2, 19, 4), (2, 21, 4)],
         lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True, scale=0.25)),
    ):  # fmt: skip
        for title, options, f, order in (
            (name, {}, run, 1),
            (f"{name}, second order", {"sine": True}, lambda *x, run=run: run(*x).sin(), 2),
        ):
            inputs = {str(i): random(*shape) for i, shape in enumerate(shapes)}
            with sdpa_kernel(SDPBackend.MATH):
                add_case(title, "operation", {"row": name} | options, inputs, f, order=order)


if __name__ == "__main__":
    for file, parts in (
        ("pairformer", (add_pairformers, add_outer_product_means)),
        ("operations", (add_operations, add_operations_of_two_orders)),
    ):
        torch.manual_seed(0)
        tensors.clear()
        descriptions.clear()
        for add in parts:
            add()
        save_file(tensors, Path(sys.argv[1]) / f"{file}.safetensors", descriptions)
        print(f"{file}: {len(descriptions)} cases")
