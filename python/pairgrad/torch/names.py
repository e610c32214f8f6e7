"""How other projects name and lay out the weights of pairgrad's modules, for `pairgrad convert`."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from torch import Tensor

from .bridge import Option


class Layout(NamedTuple):
    kind: str
    layers: dict[str, str]  # From our layers' names to theirs

    def names(self, among: Collection[str], start: str) -> list[str]:
        """Their parameters, under `start`, that `among` has. There are none unless every layer has its weight."""
        layers = [start + layer for layer in self.layers.values()]
        if not all(f"{layer}.weight" in among for layer in layers):
            return []
        return [name for layer in layers for name in (f"{layer}.weight", f"{layer}.bias") if name in among]


def _layouts(kind: str, ours: str, *theirs: str) -> list[Layout]:
    return [Layout(kind, dict(zip(ours.split(), names.split(), strict=True))) for names in theirs]


_AROUND = "layer_norm_input center_layer_norm output_projection gating_linear"
_HEADS = " ".join(f"attention/{name}_w" for name in ("query", "key", "value", "gating", "output"))
_MHA = "{0}q {0}k {0}v {0}g {0}o".format

LAYOUTS = [
    *_layouts(
        "TriangleMultiplication",
        f"{_AROUND} left_projection left_gate right_projection right_gate",
        # OpenFold, OpenFold3, Protenix and ESMFold
        "layer_norm_in layer_norm_out linear_z linear_g linear_a_p linear_a_g linear_b_p linear_b_g",
    ),
    *_layouts(
        "TriangleMultiplication",
        f"{_AROUND} projection gate",
        "layer_norm_in layer_norm_out linear_z linear_g linear_ab_p linear_ab_g",  # The fused OpenFold and OpenFold3
        "norm_in norm_out p_out g_out p_in g_in",  # Boltz
    ),
    *_layouts(
        "TriangleAttention",
        f"query_norm feat_2d_weights {_HEADS}",
        f"layer_norm linear {_MHA('mha.linear_')}",  # All but OpenFold3
        f"layer_norm linear_z {_MHA('mha.linear_')}",
    ),
    *_layouts(
        "Transition",
        "input_layer_norm swiglu_gate transition1 transition2",
        "norm fc1 fc2 fc3",  # Boltz
        "layer_norm swiglu.linear_a swiglu.linear_b linear_out",  # OpenFold3
        "layernorm1 linear_no_bias_a linear_no_bias_b linear_no_bias",  # Protenix
    ),
    *_layouts(
        "Transition",
        "input_layer_norm transition1 transition2",
        "layer_norm linear_1 linear_2",  # OpenFold
        "layer_norm transition_mlp.layers.0.0 transition_mlp.linear_out",  # OpenFold3
        "mlp.0 mlp.1 mlp.3",  # ESMFold
    ),
    *_layouts(
        "AttentionPairBias",
        f"query_norm feat_2d_norm feat_2d_weights {_HEADS}",
        f"pre_norm_s attention.proj_z.0 attention.proj_z.1 {_MHA('attention.proj_')}",  # Boltz-2
        f"attention.norm_s attention.proj_z.0 attention.proj_z.1 {_MHA('attention.proj_')}",  # Boltz-1
        f"layer_norm_a layer_norm_z linear_z {_MHA('mha.linear_')}",  # OpenFold3
        f"layernorm_a layernorm_z linear_nobias_z {_MHA('attention.linear_')}",  # Protenix
    ),
]

# Where each of our modules lies in one of their blocks.
PAIR_PLACES = {
    "triangle_multiplication_outgoing": ["tri_mul_out."],
    "triangle_multiplication_incoming": ["tri_mul_in."],
    "triangle_attention_starting_node": ["tri_att_start."],
    "triangle_attention_ending_node": ["tri_att_end."],
    "pair_transition": ["pair_transition.", "transition_z.", "z_transition.", "mlp_pair."],
}
SINGLE_PLACES = {
    "single_attention": ["", "attn_pair_bias.", "attention_pair_bias."],
    "single_transition": ["single_transition.", "transition_s."],
}


def translate(layout: Layout, theirs: Mapping[str, Tensor], incoming: bool) -> dict[str, Tensor]:
    """One module's weights, as views, under our paths. Their incoming a and b are our right and left."""
    ours = {}
    for layer, name in layout.layers.items():
        weight, bias = theirs[f"{name}.weight"], theirs.get(f"{name}.bias")
        if "norm" in layer:
            found = {f"{layer}/scale": weight, f"{layer}/offset": bias}
        elif layer.endswith("_w"):
            heads = (theirs[f"{layout.layers['feat_2d_weights']}.weight"].shape[0], -1)
            if layer.endswith("output_w"):
                found = {layer: weight.t().unflatten(0, heads), f"{layer[:-1]}b": bias}
            else:
                found = {layer: weight.t().unflatten(1, heads)}
                found[f"{layer[:-1]}b"] = None if bias is None else bias.unflatten(0, heads)
        else:
            found = {layer if layer == "feat_2d_weights" else f"{layer}/weights": weight.t(), f"{layer}/bias": bias}
        for path, x in found.items():
            if x is not None and layer in ("projection", "gate"):
                ours[f"left_{path}"], ours[f"right_{path}"] = x.chunk(2, -1)
            elif x is not None:
                ours[path] = x
    if incoming:
        for path in [path for path in ours if path.startswith("left_")]:
            ours[path], ours[f"right_{path[5:]}"] = ours[f"right_{path[5:]}"], ours[path]
    return ours


def options_of(kind: str, ours: Mapping[str, Tensor]) -> dict[str, Option]:
    """The options that the shapes of a module's weights reveal."""
    if kind == "TriangleMultiplication":
        channels, hidden = ours["left_projection/weights"].shape
        return {"channels": channels, "hidden": hidden, "bias": "left_projection/bias" in ours}
    if kind == "Transition":
        channels, wide = ours["transition1/weights"].shape
        flags = {"bias": "transition1/bias" in ours, "swiglu": "swiglu_gate/weights" in ours}
        return {"channels": channels, "factor": max(1, wide // channels), **flags}
    channels, heads, width = ours["attention/query_w"].shape
    return {"channels": channels, "heads": heads, "hidden": heads * width}
