"""The PyTorch twin of operations.cpp: the same cells, inputs and output.

    python operations.py [REGEX [SECONDS [NxC...]]]

Where a cell has several functions, the fastest counts.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "peers"))

import torch
import torch.nn.functional as F
from cells import Function, average_cell, cell, optimizer_cell, run_cells
from einops import rearrange
from inputs import Input, Shape, f64, fixed, flags, indices, padded, positive, real
from module_cells import module_cells, sdpa
from time_peer import keep_freed_memory
from torch import Tensor

Add = Callable[[str, list[Input], Function], None]

# In the first three functions a pair is [n, n, c], and `add` ends each name with the size.


def element_wise_cells(add: Add, n: int, c: int) -> None:
    s = (n, n, c)
    a = real(s)
    add("arith/add", [a, a], torch.add)
    add("arith/multiply", [a, a], torch.mul)
    add("arith/divide", [a, positive(s)], torch.div)
    add("arith/scalar", [a], lambda x: x * 0.5 + 1)
    add("arith/add_bias", [a, real((c,))], torch.add)
    add("arith/multiply_column", [a, real((n, n, 1))], torch.mul)
    add("arith/outer_sum", [real((n, 1, c)), real((1, n, c))], torch.add)
    add("arith/outer_difference_xyz", [real((4 * n, 1, 3)), real((1, 4 * n, 3))], torch.sub)
    add("arith/scale_xyz", [real((n * n * c // 4, 3)), real((n * n * c // 4, 1))], torch.mul)
    add("arith/symmetrize", [a], lambda x: x + x.transpose(0, 1))
    add("arith/chain", [a, a], lambda x, y: torch.tanh(x * y + 1) * x - y / 3)
    add("arith/pow_2", [a], lambda x: x**2)
    add("arith/pow_1.5", [positive(s)], lambda x: x**1.5)
    add("arith/pow_tensor", [positive(s), a], torch.pow)
    add("arith/maximum", [a, a], torch.maximum)
    add("arith/clamp", [a], lambda x: x.clamp(-1, 1))
    add("arith/clamp_below", [a], lambda x: x.clamp(0))
    add("arith/remainder", [a, positive(s)], torch.remainder)
    add("arith/remainder_int64", [indices(s, 100)], lambda x: x % 7)
    add("arith/multiply_f64", [real(s, f64), real(s, f64)], torch.mul)
    add("arith/int64", [indices(s, 100), indices(s, 100)], lambda x, y: x * 3 - y)
    add("arith/relative_position", [indices((4 * n,), 500)], lambda x: (x[:, None] - x).clamp(-32, 32) + 32)

    for name in "exp", "square", "abs", "tanh", "sin", "cos", "sigmoid", "relu", "erf", "sign":
        add(f"function/{name}", [a], getattr(torch, name))
    for name in "silu", "gelu", "softplus", "leaky_relu":
        add(f"function/{name}", [a], getattr(F, name))
    for name in "log", "sqrt", "rsqrt", "log1p":
        add(f"function/{name}", [positive(s)], getattr(torch, name))
    add("function/acos", [a], lambda x: (x / 4).acos())
    add("function/atan2", [a, a], torch.atan2)
    add("function/floor", [fixed(s)], torch.floor)
    add("function/gated", [a, a, padded((n, n, 1), 1, 0)], lambda x, y, mask: mask * x * y.sigmoid())
    add("function/exp_f64", [real(s, f64)], torch.exp)

    add("bool/less", [fixed(s), fixed(s)], torch.lt)
    add("bool/not_equal_int64", [indices(s, 4), indices(s, 4)], torch.ne)
    add("bool/isnan", [fixed(s)], torch.isnan)
    add("bool/and", [flags(s), flags(s)], lambda x, y: x & y)
    add("bool/not", [flags(s)], lambda x: ~x)
    add("bool/pair_mask", [flags((4 * n,))], lambda x: x[:, None] & x)
    add("bool/where", [flags(s), a, a], torch.where)
    add("bool/where_column", [flags((n, n, 1)), a], lambda mask, x: torch.where(mask, x, 0))
    add("bool/masked_fill", [a, flags((n, n, 1))], lambda x, mask: x.masked_fill(mask, 2))
    add("bool/allclose", [fixed(s), fixed(s)], lambda x, y: torch.tensor(not x.allclose(y)))
    add("bool/any_last", [flags(s)], lambda x: x.any(-1))
    add("bool/all", [fixed(s, 1, 2, torch.bool)], torch.all)
    add("bool/count", [flags(s)], torch.sum)
    add("bool/triu", [real((c, n, n))], torch.triu)

    add("cast/f32_f64", [a], lambda x: x.double())
    add("cast/bool_f32", [flags(s)], lambda x: x.float())
    add("cast/f32_int64", [fixed(s)], lambda x: x.long())
    add("cast/int64_f32", [indices(s, 100)], lambda x: x.float())

    add("create/full", [], lambda: torch.full(s, 2.0))
    add("create/arange", [], lambda: torch.arange(n * n * c))
    add("create/linspace", [], lambda: torch.linspace(0, 1, n * n * c))
    add("create/eye", [], lambda: torch.eye(4 * n))
    add("random/randn", [], lambda: torch.randn(s))
    add("random/rand", [], lambda: torch.rand(s))
    add("random/randint", [], lambda: torch.randint(20, s))
    add("random/randperm", [], lambda: torch.randperm(8 * n * n))
    add("random/multinomial", [fixed((n * n, c), 1, 2)], lambda x: x.multinomial(4))
    add("random/multinomial_1", [fixed((n * n, c), 1, 2)], lambda x: x.multinomial(1))
    add("random/multinomial_replacing", [fixed((n, c), 1, 2)], lambda x: x.multinomial(n, True))
    add("random/dropout", [a], lambda x: F.dropout(x, 0.25))
    add("random/dropout_rows", [a], lambda x: x * F.dropout(torch.ones(1, n, c), 0.25))


def axis_cells(add: Add, n: int, c: int) -> None:
    s = (n, n, c)
    a = real(s)
    rows = n * n
    for axis, along in enumerate(["first", "middle", "last"]):
        add(f"reduce/sum_{along}", [a], partial(torch.sum, dim=axis))
        add(f"reduce/max_{along}", [a], partial(torch.amax, dim=axis))
        add(f"reduce/argmax_{along}", [fixed(s)], partial(torch.argmax, dim=axis))
        add(f"softmax/softmax_{along}", [a], partial(torch.softmax, dim=axis))
        add(f"scan/cumsum_{along}", [a], partial(torch.cumsum, dim=axis))
        add(f"index/gather_{along}", [a, indices((s[axis],), s[axis])], lambda x, i, axis=axis: x.index_select(axis, i))
        add(f"index/flip_{along}", [a], partial(torch.flip, dims=[axis]))
        add(f"reduce/var_{along}", [a], partial(torch.var, dim=axis))
        add(f"join/roll_{along}", [a], partial(torch.roll, shifts=3, dims=axis))
        add(f"join/concatenate_{along}", [a, a], lambda *x, axis=axis: torch.cat(x, axis))
    add("reduce/sum_all", [a], torch.sum)
    add("reduce/mean_outer_axes", [a], lambda x: x.mean((0, 2)))
    add("reduce/sum_xyz", [real((rows * c // 4, 3))], lambda x: x.sum(-1))
    add("reduce/centroid_xyz", [real((rows * c // 4, 3))], lambda x: x.mean(0))
    add("reduce/sum_transposed", [a], lambda x: x.transpose(0, 2).sum(-1))
    add("reduce/sum_int64", [indices(s, 100)], lambda x: x.sum(-1))
    add("reduce/stddev", [a], lambda x: x.std(-1))
    add("reduce/min_all", [a], torch.amin)
    add("reduce/logsumexp", [a], lambda x: x.logsumexp(-1))
    add("softmax/log_softmax", [a], lambda x: x.log_softmax(-1))
    add("softmax/4_classes", [real((rows * c // 4, 4))], lambda x: x.softmax(-1))
    add("softmax/long_rows", [real((c, rows))], lambda x: x.softmax(-1))
    add("softmax/masked", [real((c, n, n)), flags((1, 1, n))], lambda x, mask: torch.where(mask, x, -1e9).softmax(-1))
    add("scan/cumsum_vector", [real((rows * c,))], lambda x: x.cumsum(0))

    add("sort/rows", [real((2 * n, 2 * n))], lambda x: x.sort(stable=True).values)
    add("sort/vector", [real((4 * rows,))], lambda x: x.sort(stable=True).values)
    add("sort/top_16", [real((4 * n, 4 * n))], lambda x: x.topk(16).values)
    add("sort/top_5_of_vector", [real((8 * rows,))], lambda x: x.topk(5).values)
    add("sort/bucketize", [fixed((4 * n, 4 * n))], lambda x: torch.bucketize(x, torch.linspace(-2, 2, 65)))

    def embed(table: Tensor, i: Tensor) -> Tensor:
        return F.embedding(i, table)

    add("index/embedding", [real((65, c)), indices((n, n), 65)], embed)
    add("index/embedding_large_table", [real((2 * rows, c)), indices((4 * n,), 2 * rows)], embed)
    add("index/neighbours", [real((8 * n, c)), indices((8 * n, 16), 8 * n)], embed)
    add("index/take_along_last", [a, indices(s, c)], lambda x, i: x.gather(-1, i))
    add("index/take_along_label", [a, indices((n, n, 1), c)], lambda x, i: x.gather(-1, i))
    add("index/take_along_neighbours", [a, indices((n, 16, 1), n)], lambda x, i: x.gather(1, i.expand(n, 16, c)))
    add(
        "index/scatter_add_rows",
        [real((n, c)), indices((rows, 1), n), real((rows, c))],
        lambda x, i, source: x.scatter_add(0, i.expand(rows, c), source),
    )
    add("index/scatter_add_last", [a, indices(s, c), a], lambda x, i, source: x.scatter_add(-1, i, source))
    add("index/subscript", [a], lambda x: x[-2] * 2)
    add("index/subscript_indices", [a, indices((n,), n)], lambda x, i: x[i])
    add("index/subscript_mask", [a, flags((n, n))], lambda x, mask: x[mask])
    add("index/one_hot", [indices((n, n), c)], lambda i: F.one_hot(i, c).float())

    plane = real((4 * n, 4 * n))
    add("join/stack_first", [plane] * 3, lambda *x: torch.stack(x))
    add("join/stack_last", [plane] * 3, lambda *x: torch.stack(x, -1))
    add("join/stack_100", [real((n, c))] * 100, lambda *x: torch.stack(x))
    add("join/pad_middle", [a], lambda x: F.pad(x, (0, 0, 2, 3)))
    add("join/pad_last", [a], lambda x: F.pad(x, (1, 1)))
    add(
        "join/pad_batch",
        [real((rows // k, c)) for k in (4, 2, 3)],
        lambda *x: torch.nn.utils.rnn.pad_sequence(list(x), batch_first=True),
    )
    add("layout/swap_positions", [a], lambda x: x.permute(1, 0, 2).contiguous())
    add("layout/channels_first", [a], lambda x: x.permute(2, 0, 1).contiguous())
    add("layout/reverse_axes", [a], lambda x: x.permute(2, 1, 0).contiguous())
    add("layout/transpose_int64", [indices((4 * n, 4 * n), 100)], lambda x: x.T.contiguous())
    add("layout/slice_step", [a], lambda x: x[..., ::2].contiguous())
    add("layout/rearrange", [a], lambda x: rearrange(x, "i j (h d) -> i h (j d)", h=2))
    add("layout/flatten", [a], lambda x: x.transpose(0, 1).flatten(0, 1))
    add("layout/unbind", [a], lambda x: torch.stack(x.unbind(1)))
    add("layout/diagonal", [a], lambda x: x.diagonal(0, 0, 1).T.contiguous())
    add("layout/chunk_product", [a], lambda x: torch.mul(*x.chunk(2, -1)))
    add(
        "layout/select_each_row",
        [real((n, 4 * n, c // 4))],
        lambda x: reduce(lambda total, row: total.tanh() + row, x.unbind()),
    )

    def entropy(logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits.flatten(0, -2), labels.flatten(0, logits.ndim - 2))

    add("loss/cross_entropy", [a, indices((n, n), c)], entropy)
    add(
        "loss/cross_entropy_masked",
        [a, indices((n, n), c), flags((n, n))],
        lambda x, labels, mask: entropy(x, torch.where(mask, labels, -100)),
    )
    add("loss/cross_entropy_2_classes", [real((8 * rows, 2)), indices((8 * rows,), 2)], entropy)
    add("loss/cross_entropy_vocabulary", [real((c, rows)), indices((c,), rows)], entropy)
    add("loss/cross_entropy_soft", [a, Input(lambda seed: fixed(s).make(seed).softmax(-1))], entropy)
    add("loss/binary_cross_entropy", [a, fixed(s, 0, 1)], F.binary_cross_entropy_with_logits)
    add("loss/squared_error", [a, fixed(s)], F.mse_loss)
    add("loss/l1_loss", [a, fixed(s)], F.l1_loss)
    add("layer_norm/rms", [a, real((c,))], lambda x, scale: F.rms_norm(x, [c], scale))

    for width in 8, 20, 64, 256, 1024:
        add(
            f"layer_norm/{width}",
            [real((rows * c // width, width)), real((width,)), real((width,))],
            lambda x, scale, offset: F.layer_norm(x, scale.shape, scale, offset),
        )


def product_cells(add: Add, n: int, c: int) -> None:
    def einsum(name: str, equation: str, *shapes: Shape) -> None:
        add(f"einsum/{name}", [real(shape) for shape in shapes], partial(torch.einsum, equation))

    rows = n * n
    einsum("batched_3x3", "bij,bjk->bik", (rows, 3, 3), (rows, 3, 3))
    einsum("batched_8x8", "bij,bjk->bik", (rows // 4, 8, 8), (rows // 4, 8, 8))
    einsum("rotate_vectors", "bij,bj->bi", (rows, 3, 3), (rows, 3))
    einsum("frames_on_points", "nij,npj->npi", (2 * n, 3, 3), (2 * n, 2 * n, 3))
    einsum("row_dots", "ijc,ijc->ij", (n, n, c), (n, n, c))
    einsum("row_outer", "ba,bc->bac", (rows, 4), (rows, 4))
    einsum("outer", "ic,jc->ijc", (n, c), (n, c))
    einsum("triangle", "ikc,jkc->ijc", (n, n, c), (n, n, c))
    einsum("outer_product", "sia,sjb->ijab", (c, n, 8), (c, n, 8))
    einsum("pair_bias", "qkc,ch->hqk", (n, n, c), (c, 4))
    einsum("logits", "qhd,khd->hqk", (2 * n, 8, 16), (2 * n, 8, 16))
    einsum("pair_values", "hij,ijc->ihc", (12, n, n), (n, n, c))
    einsum("trace", "bii->b", (rows, 4, 4))
    einsum("3_bilinear", "ia,abc,jb->ijc", (n, 32), (32, 32, c), (n, 32))
    einsum("3_chain", "ij,jk,kl->il", (2 * n, 2 * n), (2 * n, 2 * n), (2 * n, 8))
    einsum("3_quadratic", "bi,ij,bj->b", (rows // 4, c), (c, c), (rows // 4, c))

    points, vectors = real((4 * n, 3)), real((8 * rows, 3))
    add("geometry/cdist_xyz", [points, points], torch.cdist)
    add("geometry/cdist_features", [real((2 * n, 2 * c))] * 2, torch.cdist)
    add("geometry/cdist_p1", [real((2 * n, 16))] * 2, partial(torch.cdist, p=1))
    add("geometry/norm_xyz", [vectors], lambda x: x.norm(2, -1))
    add("geometry/norm_channels", [real((n, n, c))], lambda x: x.norm(2, -1))
    add("geometry/normalize_xyz", [vectors], F.normalize)
    add("geometry/normalize_channels", [real((n, n, c))], partial(F.normalize, dim=-1))
    add("geometry/cross", [vectors, vectors], torch.linalg.cross)

    def rotation(x: Tensor) -> Tensor:
        u, _, vh = torch.linalg.svd(x, full_matrices=False)
        return u @ vh

    def exponential(x: Tensor) -> Tensor:
        values, basis = torch.linalg.eigh((x + x.mT) / 8)
        return (basis * values.exp()[..., None, :]) @ basis.mT

    triples = real((rows // 16, 3, 3))
    add("linalg/svd_3x3", [triples], rotation)
    add("linalg/eigh_3x3", [triples], exponential)
    add("linalg/det_3x3", [triples], torch.linalg.det)
    add("linalg/inverse_3x3", [triples], lambda x: (x + 8 * torch.eye(3)).inverse())
    add("linalg/inverse_one", [real((n, n))], lambda x: (x + n * torch.eye(n)).inverse())
    add("linalg/solve_3x3", [triples, real((rows // 16, 3))], lambda x, b: torch.linalg.solve(x + 8 * torch.eye(3), b))
    add("linalg/solve_one", [real((n, n)), real((n, c))], lambda x, b: torch.linalg.solve(x + n * torch.eye(n), b))
    add("linalg/svd_one", [real((n, n))], rotation)
    add("linalg/eigh_one", [real((n, n))], exponential)


def shape_cells() -> None:
    for m, k, n in [
        (4, 4, 4),
        (16, 16, 16),
        (64, 64, 64),
        (128, 128, 128),
        (256, 256, 256),
        (500, 500, 500),
        (1024, 1024, 1024),
        (200, 768, 1536),
        (1, 768, 1536),
        (8, 1024, 1024),
        (32, 768, 3072),
        (64, 2560, 128),
        (2048, 2048, 1),
        (1, 100000, 1),
        (1000, 1, 1000),
        (100000, 3, 3),
        (50000, 16, 16),
        (20000, 128, 1),
        (20000, 128, 4),
        (20000, 37, 50),
        (16, 20000, 16),
        (4096, 384, 1536),
    ]:
        cell(f"matmul/{m}x{k}x{n}", [real((m, k)), real((k, n))], torch.matmul)
    for m, k, n in (2048, 2048, 2048), (200, 768, 1536), (1, 768, 1536):
        cell(f"matmul/{m}x{k}x{n}_forward", [fixed((m, k)), fixed((k, n))], torch.matmul)
    cell("matmul/gram_1000x64", [real((1000, 64))], lambda x: x @ x.T)
    cell("matmul/batched_64x64x64x64", [real((64, 64, 64))] * 2, torch.matmul)
    cell("matmul/500x500x500_f64", [real((500, 500), f64)] * 2, torch.matmul)

    def conv1d(dilation: int, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return F.conv1d(x.mT, w.permute(2, 1, 0), b, padding="same", dilation=dilation).mT

    def conv2d(dilation: int, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return F.conv2d(x.movedim(3, 1), w.permute(3, 2, 0, 1), b, padding="same", dilation=dilation).movedim(1, 3)

    for b, n, i, o, k, d in (
        (1, 64, 16, 16, 3, 1),
        (8, 512, 64, 64, 5, 1),
        (4, 1000, 4, 64, 15, 1),
        (1, 300, 256, 256, 9, 2),
    ):
        cell(f"conv1d/{b}x{n}_{i}to{o}_k{k}d{d}", [real((b, n, i)), real((k, i, o)), real((o,))], partial(conv1d, d))
    for b, n, i, o, k, d in [
        (1, 16, 8, 8, 3, 1),
        (1, 128, 64, 64, 3, 1),
        (1, 96, 64, 64, 3, 4),
        (16, 32, 3, 32, 5, 1),
        (1, 128, 32, 1, 7, 1),
        (8, 14, 256, 256, 3, 1),
        (1, 128, 128, 64, 1, 1),
    ]:
        cell(
            f"conv2d/{b}x{n}_{i}to{o}_k{k}d{d}",
            [real((b, n, n, i)), real((k, k, i, o)), real((o,))],
            partial(conv2d, d),
        )

    def plain(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
        logits = (q * q.shape[-1] ** -0.5) @ k.mT
        return (logits if bias is None else logits + bias).softmax(-1) @ v

    for b, h, q, k, d in [
        (1, 2, 8, 8, 8),
        (2048, 4, 4, 4, 8),
        (512, 4, 16, 16, 16),
        (8, 8, 128, 128, 64),
        (1, 4, 1024, 1024, 64),
        (1, 1, 4096, 4096, 32),
        (1, 2, 512, 512, 256),
        (64, 8, 1, 512, 32),
        (4, 4, 2048, 4, 32),
    ]:
        cell(
            f"attention/{b}x{h}_q{q}_k{k}_d{d}",
            [real((b, h, q, d)), real((b, h, k, d)), real((b, h, k, d))],
            sdpa,
            plain,
        )
    heads = [real((1, 4, 1024, 64))] * 3
    cell("attention/causal_1024", heads, partial(sdpa, is_causal=True))
    cell("attention/bias_1024", [*heads, real((1, 4, 1024, 1024))], sdpa, plain)
    cell("attention/8192_forward", [fixed((1, 1, 8192, 64))] * 3, sdpa)

    adam = partial(torch.optim.AdamW, weight_decay=0, fused=True)
    optimizer_cell("optimizer/adam_300x64", adam, 300, (64,))
    optimizer_cell("optimizer/adam_300x4096", adam, 300, (64, 64))
    optimizer_cell("optimizer/adam_4x1M", adam, 4, (1024, 1024))
    optimizer_cell("optimizer/adam_1x4M", adam, 1, (2048, 2048))
    optimizer_cell("optimizer/adam_clipped_4x1M", adam, 4, (1024, 1024), clip=True)
    optimizer_cell("optimizer/sgd_4x1M", partial(torch.optim.SGD, lr=1e-2, momentum=0.9, fused=True), 4, (1024, 1024))
    average_cell("optimizer/average_300x4096", 300, (64, 64))
    average_cell("optimizer/average_4x1M", 4, (1024, 1024))


def size(text: str) -> tuple[str, int, int]:
    n, c = text.split("x")
    return text, int(n), int(c)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("regex", nargs="?", default="")
    parser.add_argument("seconds", nargs="?", type=float, default=0.1)
    parser.add_argument("sizes", nargs="*", type=size, default=[("small", 24, 16), ("large", 160, 64)], help="NxC")
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(2)
    for family in element_wise_cells, axis_cells, product_cells:
        for label, n, c in args.sizes:
            family(lambda name, inputs, f: cell(f"{name}:{label}", inputs, f), n, c)
    shape_cells()
    module_cells()
    run_cells(args.regex, args.seconds)


if __name__ == "__main__":
    main()
