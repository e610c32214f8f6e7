"""Measures each part of Boltz-2, by hooks."""

import collections
from collections.abc import Callable, Iterator
from typing import Any

from workload import FULL, PASSES, STEPS

Part = tuple[Any, str, str, int]


def parts_of(model: Any) -> Iterator[Part]:
    """Each timed module, with its stage, its part, and how often that runs in a default prediction."""

    def block(stage: str, layer: Any, count: int) -> Iterator[Part]:
        yield layer, stage, "residuals and masks", count
        for name, child in layer.named_children():
            if name.startswith(("tri_", "transition_")) or name == "attention":
                yield child, stage, name, count

    yield model, "embedding", "the rest", 1
    yield model.template_module, "template", "the rest", PASSES
    for layer in model.template_module.pairformer.layers:
        yield from block("template", layer, PASSES * FULL["template_blocks"])
    yield model.msa_module, "msa", "embedding", PASSES
    for layer in model.msa_module.layers:
        count = PASSES * FULL["msa_blocks"]
        yield layer, "msa", "msa residuals", count
        for name in ("pair_weighted_averaging", "msa_transition", "outer_product_mean"):
            yield getattr(layer, name), "msa", name, count
        yield from block("msa", layer.pairformer_layer, count)
    for layer in model.pairformer_module.layers:
        yield from block("pairformer", layer, PASSES * FULL["blocks"])
    yield model.diffusion_conditioning, "conditioning", "the rest", 1
    for layer in model.diffusion_conditioning.token_trans_proj_z:
        yield layer, "conditioning", "token bias", FULL["token_layers"]
    score = model.structure_module.score_model
    yield score, "diffusion: other", "the rest of a step", STEPS
    yield score.single_conditioner, "diffusion: other", "single conditioning", STEPS
    yield score.atom_attention_encoder, "diffusion: atoms", "encoder", STEPS
    yield score.atom_attention_decoder, "diffusion: atoms", "decoder", STEPS
    for layer in score.token_transformer.layers:
        yield layer, "diffusion: tokens", "adaptive norm, gate", STEPS * FULL["token_layers"]
        yield layer.pair_bias_attn, "diffusion: tokens", "attention", STEPS * FULL["token_layers"]
        yield layer.transition, "diffusion: tokens", "transition", STEPS * FULL["token_layers"]
    yield model.confidence_module, "confidence", "the rest", 1
    for layer in model.confidence_module.pairformer_stack.layers:
        yield from block("confidence", layer, FULL["confidence_blocks"])


class Meter:
    """What each call of each part takes, without the timed parts inside it. The clock gives seconds or FLOP."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.stack: list[list[float]] = []  # When each open call began, and what the parts inside it took
        self.calls: dict[str, list[float]] = collections.defaultdict(list)
        self.counts: dict[str, int] = {}

    def start(self, *_: Any) -> None:
        self.stack.append([self.clock(), 0.0])

    def stop(self, key: str, share: int = 1) -> None:
        began, inside = self.stack.pop()
        took = self.clock() - began
        self.calls[key].append((took - inside) / share)
        if self.stack:
            self.stack[-1][1] += took

    def watch(self, model: Any, steps: int) -> None:
        for module, stage, part, count in parts_of(model):
            self.counts[key := f"{stage}|{part}"] = count
            module.register_forward_pre_hook(self.start)
            module.register_forward_hook(lambda *_, key=key: self.stop(key))
        sample = model.structure_module.sample
        self.counts["diffusion: other|sampler"] = STEPS

        def timed_sample(**arguments: Any) -> Any:
            self.start()
            result = sample(**arguments)
            self.stop("diffusion: other|sampler", steps)
            return result

        model.structure_module.sample = timed_sample
