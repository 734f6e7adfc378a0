"""Times the Python package beside NumPy and PyTorch, on one thread. See README.md."""

import statistics
import timeit
from collections.abc import Callable

import numpy as np
import torch

import tfmt

SHAPES = [
    (1, 4, 2, 2),
    (1, 64, 64, 64),
    (1, 250, 55, 55),
    (8, 64, 56, 56),
    (32, 3, 224, 224),
    (32, 256, 56, 56),
]
ROUNDS = 15
Calls = dict[str, Callable[[], object]]


def cases(shape: tuple[int, ...]) -> dict[str, Calls]:
    """Each call allocates its result. The peers' adds are timed with either operand first."""
    random = np.random.default_rng(0)
    a = random.standard_normal(shape, np.float32)
    b = np.ascontiguousarray(-a.transpose(0, 2, 3, 1) / 2).transpose(0, 3, 1, 2)
    x, y, s, t = tfmt.asarray(a), tfmt.asarray(b), torch.from_numpy(a), torch.from_numpy(b)
    if not (np.array_equal(x + y, a + b) and np.array_equal(x.to("nhwc"), a)):
        raise SystemExit("wrong values")
    return {
        "NCHW to NHWC": {
            "tfmt": lambda: x.to("nhwc"),
            "numpy": lambda: np.ascontiguousarray(a.transpose(0, 2, 3, 1)),
            "torch": lambda: s.contiguous(memory_format=torch.channels_last),
        },
        "NCHW + NHWC": {
            "tfmt": lambda: x + y,
            "numpy": lambda: a + b,
            "numpy swapped": lambda: b + a,
            "torch": lambda: s + t,
            "torch swapped": lambda: t + s,
        },
    }


def seconds_of(calls: Calls) -> dict[str, float]:
    """The median over rounds in which the libraries take turns, and each library's best route."""
    repeats = {
        name: max(2, int(0.01 / min(timeit.repeat(call, number=1, repeat=3))))
        for name, call in calls.items()
    }
    rounds = [
        {
            name: timeit.timeit(call, number=repeats[name]) / repeats[name]
            for name, call in calls.items()
        }
        for _ in range(ROUNDS)
    ]
    best: dict[str, float] = {}
    for name in calls:
        median = statistics.median(each[name] for each in rounds)
        best[name.split()[0]] = min(median, best.get(name.split()[0], median))
    return best


def main() -> None:
    tfmt.set_thread_count(1)
    torch.set_num_threads(1)
    print(f"NumPy {np.__version__}, PyTorch {torch.__version__}, tfmt on {tfmt.simd_target()}")
    print("| case | shape | MB | tfmt, us | NumPy / tfmt | PyTorch / tfmt |")
    print("|---|---|--:|--:|--:|--:|")
    for shape in SHAPES:
        for name, calls in cases(shape).items():
            time = seconds_of(calls)
            ratios = " | ".join(f"{time[peer] / time['tfmt']:.1f}" for peer in ("numpy", "torch"))
            size = np.prod(shape) * 4 / 1e6
            print(f"| {name} | {shape} | {size:.1f} | {time['tfmt'] * 1e6:.1f} | {ratios} |")


if __name__ == "__main__":
    main()
