"""Time a pair block's forward pass in OpenVINO, in float32 on two threads, and print one JSON line.

    python inference_peer.py VARIANT N C [--seconds S]

A variant is `matmul`, which lowers the triangle's Einsum nodes to MatMul, or `einsum`, which keeps them. After it,
`-mha` makes each attention one MultiHeadAttention node, and `-rows` runs it in slabs of rows so that its logits stay
in the cache. `ms` is the median, and `error` the largest difference from PyTorch, relative to the largest value.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The converter has telemetry, and openvino would import it.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import layers
import numpy as np
import openvino
import time_peer
from compare_inference import VARIANTS
from layers import Array, Params
from onnx import TensorProto, helper, numpy_helper, save


def write_onnx(path: Path, params: Params, n: int, c: int, variants: list[str]) -> None:
    nodes: list[Any] = []
    constants: list[Any] = []

    def op(kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Adds a node, and returns the names of its results. An input that is not a name becomes a constant."""
        names = []
        for x in inputs:
            if not isinstance(x, str):
                x = np.asarray(x)
                constants.append(
                    numpy_helper.from_array(x.astype(np.float32) if x.dtype.kind == "f" else x, f"c{len(constants)}")
                )
                x = constants[-1].name
            names.append(x)
        results = [f"v{len(nodes)}_{i}" for i in range(outputs)]
        nodes.append(helper.make_node(kind, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def turn(x: str, *order: int) -> str:
        return op("Transpose", x, perm=order)

    def norm(p: Params, name: str, x: str) -> str:
        return op("LayerNormalization", x, p[f"{name}/scale"], p[f"{name}/offset"], epsilon=1e-5)

    def dense(p: Params, name: str, x: str, part: slice = slice(None)) -> str:
        return op("Add", op("MatMul", x, p[f"{name}/weights"][:, part]), p[f"{name}/bias"][part])

    def multiplication(p: Params, z: str, incoming: bool) -> str:
        x = norm(p, "left_norm_input", z)
        a, b = (
            op(
                "Mul",
                op("Mul", dense(p, "projection", x, part), op("Sigmoid", dense(p, "gate", x, part))),
                op("Unsqueeze", "mask", [2]),
            )
            for part in (slice(c), slice(c, None))
        )
        if "einsum" in variants:
            mixed = op("Einsum", a, b, equation="kjc,kic->ijc" if incoming else "ikc,jkc->ijc")
        elif incoming:
            mixed = turn(op("MatMul", turn(b, 2, 1, 0), turn(a, 2, 0, 1)), 1, 2, 0)
        else:
            mixed = turn(op("MatMul", turn(a, 2, 0, 1), turn(b, 2, 1, 0)), 1, 2, 0)
        return op(
            "Mul",
            dense(p, "output_projection", norm(p, "center_norm", mixed)),
            op("Sigmoid", dense(p, "gating_linear", x)),
        )

    def attend_rows(p: Params, x: str, bias: str, mask: str) -> str:
        d = c // layers.HEADS
        w = {name: p[f"{name}_w"].reshape(c, c) for name in ("query", "key", "value", "gating")}
        if "mha" in variants:
            q, k, v = (op("MatMul", x, w[name]) for name in ("query", "key", "value"))
            heads = op(
                "MultiHeadAttention",
                q,
                k,
                v,
                "",
                op("Cast", mask, to=TensorProto.INT32),
                bias,
                domain="com.microsoft",
                num_heads=layers.HEADS,
                mask_filter_value=-1e9,
            )
        else:
            w["query"] = w["query"] * d**-0.5
            q, k, v = (
                op("Reshape", op("MatMul", x, w[name]), [-1, n, layers.HEADS, d]) for name in ("query", "key", "value")
            )
            logits = op("Add", op("MatMul", turn(q, 0, 2, 1, 3), turn(k, 0, 2, 3, 1)), bias)
            logits = op("Add", logits, op("Unsqueeze", op("Mul", op("Sub", mask, 1.0), 1e9), [1, 2]))
            heads = op(
                "Reshape", turn(op("MatMul", op("Softmax", logits), turn(v, 0, 2, 1, 3)), 0, 2, 1, 3), [-1, n, c]
            )
        gate = op("Sigmoid", op("Add", op("MatMul", x, w["gating"]), p["gating_b"].ravel()))
        return op("Add", op("MatMul", op("Mul", heads, gate), p["output_w"].reshape(c, c)), p["output_b"])

    def attention(p: Params, z: str, ending: bool) -> str:
        z, mask = (turn(z, 1, 0, 2), turn("mask", 1, 0)) if ending else (z, "mask")
        x = norm(p, "query_norm", z)
        bias = op("Unsqueeze", turn(op("MatMul", x, p["feat_2d_weights"]), 2, 0, 1), [0])
        p = layers.scope(p, "attention")
        if "rows" in variants:
            slabs = [op("Split", y, outputs=n // 8, num_outputs=n // 8) for y in (x, mask)]
            out = op("Concat", *(attend_rows(p, rows, bias, keys) for rows, keys in zip(*slabs)), axis=0)
        else:
            out = attend_rows(p, x, bias, mask)
        return turn(out, 1, 0, 2) if ending else out

    z, inputs = "z", {"z": [n, n, c], "mask": [n, n]}
    for name, incoming in ("outgoing", False), ("incoming", True):
        z = op("Add", z, multiplication(layers.scope(params, f"triangle_multiplication_{name}"), z, incoming))
    for name, ending in ("starting", False), ("ending", True):
        z = op("Add", z, attention(layers.scope(params, f"triangle_attention_{name}_node"), z, ending))
    p = layers.scope(params, "pair_transition")
    z = op("Add", z, dense(p, "transition2", op("Relu", dense(p, "transition1", norm(p, "input_layer_norm", z)))))

    def described(name: str, shape: list[int]) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    graph = helper.make_graph(
        nodes, "block", [described(*x) for x in inputs.items()], [described(z, inputs["z"])], constants
    )
    sets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    save(helper.make_model(graph, opset_imports=sets, ir_version=9), path)


def openvino_step(params: Params, feed: Params, n: int, c: int, variants: list[str]) -> Callable[[], Array]:
    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 2, "PERFORMANCE_HINT": "LATENCY"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "block.onnx"
        write_onnx(path, params, n, c, variants)
        request = core.compile_model(core.read_model(path), "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]


def torch_result(params: Params, feed: Params) -> Array:
    import torch

    p = {name: torch.tensor(value) for name, value in params.items()}
    xp = time_peer.torch_backend(fused_attention=False)
    return layers.pair_block(xp, p, torch.tensor(feed["z"]), torch.tensor(feed["mask"])).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("variant", choices=VARIANTS)
    parser.add_argument("n", type=int)
    parser.add_argument("c", type=int)
    parser.add_argument("--seconds", type=float, default=1.5)
    args = parser.parse_args()
    n, c = args.n, args.c
    time_peer.keep_freed_memory()

    rng = np.random.default_rng(0)
    params = {
        k: rng.standard_normal(s, np.float32) * c**-0.5 for k, s in layers.parameter_shapes("pair_block", c).items()
    }
    kept = n - n // 8
    present = (np.arange(n) < kept).astype(np.float32)
    feed = {"z": rng.standard_normal((n, n, c), np.float32), "mask": np.outer(present, present)}
    step = openvino_step(params, feed, n, c, args.variant.split("-"))

    result = np.array(step()[:kept:4, :kept])
    times: list[float] = []
    while len(times) < 3 or sum(times) < args.seconds:
        times.append(time_peer.seconds(step))
    # PyTorch comes last, so that its threads do not disturb the timing.
    error = np.abs(result - torch_result(params, feed)[:kept:4, :kept]).max() / np.abs(result).max()
    line = {"variant": args.variant, "n": n, "c": c, "ms": round(statistics.median(times) * 1e3, 2)}
    print(json.dumps(line | {"best_ms": round(min(times) * 1e3, 2), "error": float(f"{error:.2g}")}))


if __name__ == "__main__":
    main()
