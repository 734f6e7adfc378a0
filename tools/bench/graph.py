"""Times starting and running a model beside ONNX Runtime. See README.md.

graph.py MODEL.onnx [THREADS]             the first result and the steady state, at batch 1
graph.py --lengths MODEL.onnx [THREADS]   a text model, with another length in each call
graph.py --int8 MODEL.onnx [THREADS]      a statically quantized model: nodes, agreement and time
graph.py --scaling                        optimizing long graphs and wide ones

A symbolic dimension other than the batch gets the extent 128.
"""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, load, numpy_helper, save

from tfmt import Layout, graph, set_thread_count

ROUNDS = 7
RUNS = 15
LENGTH = 128

Inputs = dict[str, Any]


def private_bytes() -> int:
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) << 10


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    options.log_severity_level = 3
    return options


def start(path: Path) -> Callable[[Inputs], object]:
    if path.suffix == ".tfmt":
        model = graph.Model(path)
        return lambda x: next(iter(model.run(x).values()))
    options = session_options()
    if path.stem.startswith("onnxruntime saved"):
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if path.stem.endswith("no prepacking"):
        options.add_session_config_entry("session.disable_prepacking", "1")
    session = onnxruntime.InferenceSession(path, options)
    return lambda x: session.run(None, x)[0]


def measure(path: Path) -> None:
    """Runs in a fresh process, after both libraries are loaded."""
    x = dict(np.load(path.with_name("x.npz")))
    memory, began = private_bytes(), time.perf_counter()
    run = start(path)
    result = np.asarray(run(x))
    first = time.perf_counter() - began
    runs = max(3, min(RUNS, int(1 / first)))
    steady = statistics.median(timeit.repeat(lambda: run(x), number=1, repeat=runs))
    figures = [first * 1e3, steady * 1e3, (private_bytes() - memory) / 1e6]
    print(json.dumps([figures, result.ravel().tolist()]))


def inputs_for(imported: graph.Graph, length: int = LENGTH) -> Inputs:
    """Noise for floats. Integers are taken for tokens, or for masks of ones."""
    random = np.random.default_rng(length)
    inputs: Inputs = {}
    for name, layout in imported.inputs.items():
        if str(layout.dtype) == "f32":
            inputs[name] = random.standard_normal(layout.shape, np.float32)
        else:
            low, high = (1000, 30000) if name == "input_ids" else (1, 2)
            inputs[name] = random.integers(low, high, (1, length))
    return inputs


def prepare(model: Path, folder: Path) -> list[Path]:
    proto = load(model)
    save(proto, plain := folder / "onnxruntime plain.onnx")
    options = session_options()
    options.optimized_model_filepath = str(saved := folder / "onnxruntime saved.onnx")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "saved.data"
    )
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_min_size_in_bytes", "1024"
    )
    onnxruntime.InferenceSession(plain, options)
    (unpacked := folder / "onnxruntime saved, no prepacking.onnx").write_bytes(saved.read_bytes())
    dims = [dim for end in proto.graph.input for dim in end.type.tensor_type.shape.dim[1:]]
    imported = graph.import_onnx(plain, {dim.dim_param: LENGTH for dim in dims if dim.dim_param})
    graph.save(ours := folder / "tfmt.tfmt", graph.optimize(imported))
    paths = [plain, saved, unpacked, ours]
    np.savez(folder / "x.npz", **inputs_for(imported))
    for path in folder.iterdir():  # Every file enters the page cache the same way.
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while file.read(1 << 20):
                pass
    return paths


def compare(model: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = prepare(model, Path(folder))
        command = [sys.executable, __file__, "--measure"]
        rounds = [
            [json.loads(subprocess.check_output([*command, str(path)])) for path in paths]
            for _ in range(ROUNDS)
        ]
    expected = np.array(rounds[0][0][1])
    print("| route | first result, ms | steady, ms | private, MB |\n|---|--:|--:|--:|")
    for i, path in enumerate(paths):
        if np.abs(rounds[0][i][1] - expected).max() > 1e-4 * np.abs(expected).max():
            sys.exit(f"{path.stem} gives other results")
        medians = np.median([each[i][0] for each in rounds], axis=0)
        print(f"| {path.stem} |", " | ".join(f"{figure:.1f}" for figure in medians), "|")


def compare_lengths(model: Path) -> None:
    """Each round has every length from 8 to LENGTH once, so the first one plans for them all."""
    with tempfile.TemporaryDirectory() as folder:
        paths = prepare(model, Path(folder))
        planned = graph.load(paths[-1])
        lengths = np.random.default_rng(0).permutation(np.arange(8, LENGTH + 1))
        inputs = [inputs_for(planned, int(length)) for length in lengths]
        print("| route | first round, ms a call | later rounds |\n|---|--:|--:|")
        for path in paths:
            run, rounds = start(path), []
            for _ in range(4):
                began = time.perf_counter()
                for x in inputs:
                    run(x)
                rounds.append((time.perf_counter() - began) * 1e3 / len(inputs))
            figures = rounds[0], statistics.median(rounds[1:])
            print(f"| {path.stem} |", " | ".join(f"{figure:.1f}" for figure in figures), "|")
            del run


def compare_quantized(model: Path) -> None:
    """ONNX Runtime runs with all its optimizations, and with none to show its own spread."""
    imported = graph.import_onnx(model)
    optimized = graph.optimize(imported)
    ours = graph.Model(optimized)
    unoptimized = session_options()
    unoptimized.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain = onnxruntime.InferenceSession(model, unoptimized)
    runs: list[Callable[[Inputs], object]] = [
        lambda x: next(iter(ours.run(x).values())),
        start(model),
        lambda x: plain.run(None, x)[0],
    ]
    inputs = [inputs_for(imported, seed) for seed in range(RUNS)]
    results = [np.array([np.asarray(run(x)) for x in inputs], np.float64) for run in runs]
    reorders = graph.count_reorders(optimized).activations
    print(f"{len(optimized.nodes)} nodes, {reorders} reorders")
    for name, a, b in (
        ("tfmt, optimized", 0, 1),
        ("tfmt, plain", 0, 2),
        ("optimized, plain", 1, 2),
    ):
        difference = np.linalg.norm(results[a] - results[b]) / np.linalg.norm(results[b])
        same = sum(map(np.array_equal, results[a], results[b]))
        print(f"{name}: relative difference {difference:.4f}, {same} of {RUNS} inputs the same")
    calls = [functools.partial(run, inputs[0]) for run in runs[:2]]
    rounds = [[timeit.repeat(call, number=1, repeat=RUNS) for call in calls] for _ in range(ROUNDS)]
    times = np.median(rounds, axis=(0, 2)) * 1e3
    print(f"tfmt {times[0]:.2f} ms, ONNX Runtime {times[1]:.2f} ms")


def residual_network(nodes: int, path: Path) -> graph.Graph:
    made, constants = [], []
    for i in range(nodes // 5):
        for name, shape in ((f"w{i}", (16, 16, 3, 3)), (f"s{i}", (16, 1, 1))):
            constants.append(numpy_helper.from_array(np.ones(shape, np.float32), name))
        made += [
            helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"a{i}"], pads=[1] * 4),
            helper.make_node("Mul", [f"a{i}", f"s{i}"], [f"b{i}"]),
            helper.make_node("MaxPool", [f"x{i}"], [f"c{i}"], kernel_shape=[3, 3], pads=[1] * 4),
            helper.make_node("Add", [f"b{i}", f"c{i}"], [f"d{i}"]),
            helper.make_node("Relu", [f"d{i}"], [f"x{i + 1}"]),
        ]
    ends = [[helper.make_tensor_value_info(f"x{i}", 1, (1, 16, 14, 14))] for i in (0, nodes // 5)]
    body = helper.make_graph(made, "residual", ends[0], ends[1], constants)
    save(helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)]), path)
    return graph.import_onnx(path)


def wide_network(users: int) -> graph.Graph:
    model = graph.Graph()
    x = model.add("Exp", [model.add_input("x", Layout((1, 16, 4, 4)))])
    for i in range(users):
        model.add_output(f"y{i}", model.add("Relu", [x]))
    return model


def report_scaling() -> None:
    with tempfile.TemporaryDirectory() as folder:
        models = {f"{n} nodes": residual_network(n, Path(folder) / "m.onnx") for n in (1000, 10000)}
    models |= {f"a value with {n} users": wide_network(n) for n in (3000, 30000)}
    for name, model in models.items():
        times = timeit.repeat(functools.partial(graph.optimize, model), number=1, repeat=3)
        print(f"{name}: {statistics.median(times) * 1e3:.0f} ms")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--scaling":
        report_scaling()
    elif sys.argv[1] == "--measure":
        measure(Path(sys.argv[2]))
    else:
        modes = {"--lengths": compare_lengths, "--int8": compare_quantized}
        model, *threads = sys.argv[1 + (sys.argv[1] in modes) :]
        os.environ["OMP_NUM_THREADS"] = threads[0] if threads else "1"
        set_thread_count(int(os.environ["OMP_NUM_THREADS"]))
        modes.get(sys.argv[1], compare)(Path(model))


if __name__ == "__main__":
    main()
