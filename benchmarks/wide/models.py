"""The PyTorch twins of models.cpp.

    pairgrad-models NAME --save FILE.npz
    python models.py NAME FILE.npz [--compile BACKEND] [--seconds S] [--threads N]

Prints the same JSON line, and the largest difference from pairgrad's first gradients, relative to their largest.
For time, set MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=2147483647, which favours PyTorch; for memory, do not.
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from steps import Batch, Case, Model, run
from torch import Tensor, einsum, nn

# Shared layers


class FeedForward(nn.Module):
    def __init__(self, c: int, hidden: int) -> None:
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(c), nn.Linear(c, hidden), nn.Linear(hidden, c)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.gelu(self.up(self.norm(x))))


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1))


# Molecular energy


class MolBlock(nn.Module):
    def __init__(self, c: int, p: int) -> None:
        super().__init__()
        self.pair_norm, self.mid_norm, self.bias_norm = (nn.LayerNorm(p) for _ in range(3))
        self.a, self.a_gate, self.b, self.b_gate, self.pair_out, self.pair_gate = (nn.Linear(p, p) for _ in range(6))
        self.q, self.k, self.v, self.out = (nn.Linear(c, c) for _ in range(4))
        self.norm, self.bias = nn.LayerNorm(c), nn.Linear(p, 8)
        self.pair_ff, self.ff = FeedForward(p, 2 * p), FeedForward(c, 2 * c)

    def forward(self, s: Tensor, z: Tensor, mask: Tensor, pair_mask: Tensor) -> tuple[Tensor, Tensor]:
        y = self.pair_norm(z)
        left, right = pair_mask * self.a(y) * self.a_gate(y).sigmoid(), pair_mask * self.b(y) * self.b_gate(y).sigmoid()
        z = z + self.pair_gate(y).sigmoid() * self.pair_out(self.mid_norm(einsum("bikc,bjkc->bijc", left, right)))
        z = z + self.pair_ff(z)
        x = self.norm(s)
        q, k, v = (split_heads(layer(x), 8) for layer in (self.q, self.k, self.v))
        logits = einsum("bihd,bjhd->bhij", q, k) / q.shape[-1] ** 0.5 + self.bias(self.bias_norm(z)).permute(0, 3, 1, 2)
        weights = logits.masked_fill(mask[:, None, None] == 0, -1e9).softmax(-1)
        s = s + self.out(einsum("bhij,bjhd->bihd", weights, v).flatten(-2))
        return s + self.ff(s), z


class Mol(nn.Module):
    def __init__(self, basis: int = 32, c: int = 64, p: int = 32) -> None:
        super().__init__()
        self.atom, self.stretch, self.shift = nn.Embedding(4, c), nn.Embedding(16, 1), nn.Embedding(16, 1)
        self.centres, self.widths = nn.Parameter(torch.linspace(0.7, 6, basis)), nn.Parameter(torch.full([basis], 0.4))
        self.lift, self.mix, self.pool, self.head = (
            nn.Linear(basis, p),
            nn.Linear(p, p),
            nn.Linear(p, c),
            nn.Linear(c, 1),
        )
        self.blocks = nn.ModuleList(MolBlock(c, p) for _ in range(2))

    def forward(self, x: Tensor, species: Tensor, mask: Tensor) -> Tensor:
        pair_mask = (mask[:, :, None] * mask[:, None])[..., None]
        kind = species[:, :, None] * 4 + species[:, None]
        d = ((x[:, :, None] - x[:, None]).square().sum(-1, keepdim=True) + 1e-6).sqrt()
        scaled = (1 + 0.05 * self.stretch(kind)) * d + 0.05 * self.shift(kind)
        z = self.mix(F.gelu(self.lift((-0.5 * ((scaled - self.centres) / self.widths).square()).exp())))
        s = self.atom(species)
        for block in self.blocks:
            s, z = block(s, z, mask, pair_mask)
        s = s + self.pool((pair_mask * z).mean(2))
        return (mask * self.head(F.silu(s))[..., 0]).sum(1)


def energy_loss(model: Model, b: Batch) -> Tensor:
    return F.mse_loss(model(b["x"], b["species"], b["mask"]), b["energy"])


def force_loss(model: Model, b: Batch) -> Tensor:
    x = b["x"].detach().requires_grad_()
    energy = model(x, b["species"], b["mask"])
    forces = -torch.autograd.grad(energy.sum(), x, create_graph=True)[0]
    squares = (b["mask"][..., None] * (forces - b["forces"])).square()
    return 0.1 * F.mse_loss(energy, b["energy"]) + squares.sum() / (3 * b["mask"].sum())


# All-pairs shortest paths, with one layer looped


class EdgeLayer(nn.Module):
    def __init__(self, c: int, form: str) -> None:
        super().__init__()
        self.q, self.k, self.v1, self.v2, self.out = (nn.Linear(c, c) for _ in range(5))
        self.norm, self.ff, self.form = nn.LayerNorm(c), FeedForward(c, 2 * c), form

    def forward(self, e: Tensor) -> Tensor:
        x = self.norm(e)
        q, k, left, right = (split_heads(layer(x), 4) for layer in (self.q, self.k, self.v1, self.v2))
        w = (einsum("bilhd,bljhd->biljh", q, k) / q.shape[-1] ** 0.5).softmax(2)
        if self.form == "paper":
            mixed = einsum("biljh,biljhd->bijhd", w, einsum("bilhd,bljhd->biljhd", left, right))
        elif self.form == "one_einsum":
            mixed = einsum("biljh,bilhd,bljhd->bijhd", w, left, right)
        else:
            mixed = (w[..., None] * left[:, :, :, None] * right[:, None]).sum(2)
        e = e + self.out(mixed.flatten(-2))
        return e + self.ff(e)


class EdgeTransformer(nn.Module):
    def __init__(self, form: str, c: int = 64) -> None:
        super().__init__()
        self.encode, self.decode, self.layer = nn.Linear(3, c), nn.Linear(c, 1), EdgeLayer(c, form)

    def forward(self, edges: Tensor) -> Tensor:
        e = self.encode(edges)
        for _ in range(8):
            e = self.layer(e)
        return self.decode(e)[..., 0]


class Triplet(nn.Module):
    def __init__(self, c: int = 64, t: int = 8) -> None:
        super().__init__()
        self.encode, self.decode, self.edge_out = nn.Linear(3, c), nn.Linear(c, 1), nn.Linear(t, c)
        self.ti, self.tj, self.tk, self.tij, self.tik, self.tkj = (nn.Linear(c, t) for _ in range(6))
        self.sender, self.receiver, self.along, self.message, self.own, self.node_out = (
            nn.Linear(c, c) for _ in range(6)
        )
        self.edge_norm, self.node_norm = nn.LayerNorm(c), nn.LayerNorm(c)

    def forward(self, edges: Tensor) -> Tensor:
        e = self.encode(edges)
        h = e.mean(2)
        for _ in range(8):
            triplets = (  # [B, i, k, j, t]
                self.ti(h)[:, :, None, None]
                + self.tk(h)[:, None, :, None]
                + self.tj(h)[:, None, None]
                + self.tij(e)[:, :, None]
                + self.tik(e)[:, :, :, None]
                + self.tkj(e)[:, None]
            )
            messages = self.message((self.sender(h)[:, None] + self.receiver(h)[:, :, None] + self.along(e)).relu())
            h = self.node_norm((self.own(h) + self.node_out(messages.amax(2))).relu())
            e = self.edge_norm(e + self.edge_out(triplets.amax(2)).relu())
        return self.decode(e)[..., 0]


def path_loss(model: Model, b: Batch) -> Tensor:
    return F.mse_loss(model(b["edges"]), b["distances"])


# An MSA block, after AlphaFold 3


class MsaBlock(nn.Module):
    def __init__(self, c: int = 64, p: int = 64, outer: int = 32) -> None:
        super().__init__()
        self.outer_norm, self.norm, self.wide_norm = (nn.LayerNorm(c) for _ in range(3))
        self.left, self.right, self.outer_out = nn.Linear(c, outer), nn.Linear(c, outer), nn.Linear(outer * outer, p)
        self.pair_norm, self.logits = nn.LayerNorm(p), nn.Linear(p, 8)
        self.value, self.gate, self.out = (nn.Linear(c, c) for _ in range(3))
        self.up, self.up_gate, self.down = nn.Linear(c, 4 * c), nn.Linear(c, 4 * c), nn.Linear(4 * c, c)

    def forward(self, m: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        x = self.outer_norm(m)
        z = z + self.outer_out((einsum("sia,sjb->ijab", self.left(x), self.right(x)) / len(m)).flatten(-2))
        x = self.norm(m)
        weights = self.logits(self.pair_norm(z)).softmax(1)
        averages = einsum("ijh,sjhd->sihd", weights, split_heads(self.value(x), 8))
        m = m + self.out(self.gate(x).sigmoid() * averages.flatten(-2))
        x = self.wide_norm(m)
        return m + self.down(F.silu(self.up_gate(x)) * self.up(x)), z


def msa_loss(model: Model, b: Batch) -> Tensor:
    m, z = model(b["msa"], b["pair"])
    return F.mse_loss(m, b["msa_target"]) + F.mse_loss(z, b["pair_target"])


# Ordinary models


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(784, 256), nn.Linear(256, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu())


class Gru(nn.Module):
    def __init__(self, c: int = 128) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(64, c), nn.Linear(c, 64)
        self.input, self.hidden = nn.Linear(c, 3 * c), nn.Linear(c, 3 * c)

    def forward(self, tokens: Tensor) -> Tensor:
        h, states = torch.zeros(len(tokens), self.hidden.in_features), []
        for inputs in self.input(self.embed(tokens)).unbind(1):
            x, y = inputs.chunk(3, -1), self.hidden(h).chunk(3, -1)
            reset, keep = (x[0] + y[0]).sigmoid(), (x[1] + y[1]).sigmoid()
            h = (1 - keep) * (x[2] + reset * y[2]).tanh() + keep * h
            states.append(h)
        return self.head(torch.stack(states, 1))


class GptBlock(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.out, self.ff = (
            nn.LayerNorm(c),
            nn.Linear(c, 3 * c),
            nn.Linear(c, c),
            FeedForward(c, 4 * c),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (split_heads(part, 4).transpose(1, 2) for part in self.qkv(self.norm(x)).chunk(3, -1))
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(-2))
        return x + self.ff(x)


class Gpt(nn.Module):
    def __init__(self, c: int = 128) -> None:
        super().__init__()
        self.embed, self.position = nn.Embedding(64, c), nn.Embedding(128, c)
        self.norm, self.head, self.blocks = (
            nn.LayerNorm(c),
            nn.Linear(c, 64),
            nn.ModuleList(GptBlock(c) for _ in range(4)),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens) + self.position(torch.arange(tokens.shape[1]))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def class_loss(model: Model, b: Batch) -> Tensor:
    return F.cross_entropy(model(b["x"]).flatten(0, -2), b["y"].flatten())


CASES: dict[str, Case] = {
    "mol_energy": (Mol, energy_loss),
    "mol_forces": (Mol, force_loss),
    "edge": (lambda: EdgeTransformer("paper"), path_loss),
    "edge_einsum3": (lambda: EdgeTransformer("one_einsum"), path_loss),
    "edge_broadcast": (lambda: EdgeTransformer("broadcast"), path_loss),
    "triplet": (Triplet, path_loss),
    "msa": (MsaBlock, msa_loss),
    "mlp": (Mlp, class_loss),
    "gru": (Gru, class_loss),
    "gpt": (Gpt, class_loss),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", help=f"one of {', '.join(CASES)}; with _test after it, a forward pass")
    parser.add_argument("file", type=Path)
    parser.add_argument("--compile", metavar="BACKEND", help="such as inductor or pairgrad")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    args = parser.parse_args()
    case = CASES.get(args.name.removesuffix("_test")) or parser.error(f"there is no model {args.name}")
    torch.set_num_threads(args.threads)
    run(case, args)


if __name__ == "__main__":
    main()
