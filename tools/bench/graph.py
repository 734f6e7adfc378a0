"""Times starting and running a model beside ONNX Runtime. See docs/performance.md.

graph.py MODEL.onnx [THREADS]   a model with one f32 input, of fixed shape but for its batch
graph.py --scaling              optimizing 1,000 and 10,000 nodes
"""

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

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper, save

from tfmt import graph, set_thread_count

ROUNDS = 11
RUNS = 15


def private_bytes() -> int:
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) << 10


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    options.log_severity_level = 3
    return options


def start(path: Path) -> Callable[[object], object]:
    if path.suffix == ".tfmt":
        model = graph.Model(path)
        return lambda x: next(iter(model.run(x).values()))
    options = session_options()
    if path.stem == "onnxruntime best":
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    session = onnxruntime.InferenceSession(path, options)
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]


def measure(path: Path) -> None:
    """Runs in a fresh process, after both libraries are loaded."""
    x = np.load(path.with_name("x.npy"))
    memory, began = private_bytes(), time.perf_counter()
    run = start(path)
    result = np.asarray(run(x))
    first = time.perf_counter() - began
    steady = statistics.median(timeit.repeat(lambda: run(x), number=1, repeat=RUNS))
    figures = [first * 1e3, steady * 1e3, (private_bytes() - memory) / 1e6]
    print(json.dumps([figures, result.ravel().tolist()]))


def prepare(model: Path, folder: Path) -> list[Path]:
    (plain := folder / "onnxruntime plain.onnx").write_bytes(model.read_bytes())
    options = session_options()
    options.optimized_model_filepath = str(best := folder / "onnxruntime best.onnx")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "best.data"
    )
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_min_size_in_bytes", "1024"
    )
    onnxruntime.InferenceSession(plain, options)
    imported = graph.import_onnx(plain)
    paths = [plain, best]
    for activations in ("fastest", "blocked", "channels_last"):
        paths.append(folder / f"tfmt {activations}.tfmt")
        graph.save(paths[-1], graph.optimize(imported, graph.onednn_target(activations)))
    shape = next(iter(imported.inputs.values())).shape
    np.save(folder / "x.npy", np.random.default_rng(0).standard_normal(shape, np.float32))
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


def report_scaling() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for nodes in (1000, 10000):
            model = residual_network(nodes, Path(folder) / "m.onnx")
            times = timeit.repeat(
                "optimize(model)",
                number=1,
                repeat=ROUNDS,
                globals={"optimize": graph.optimize, "model": model},
            )
            print(f"{nodes} nodes: {statistics.median(times) * 1e3:.0f} ms")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--scaling":
        report_scaling()
    elif sys.argv[1] == "--measure":
        measure(Path(sys.argv[2]))
    else:
        os.environ["OMP_NUM_THREADS"] = sys.argv[2] if len(sys.argv) > 2 else "1"
        set_thread_count(int(os.environ["OMP_NUM_THREADS"]))
        compare(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
