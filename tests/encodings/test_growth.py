"""Work on large encoded tensors takes little memory, and touches each value a few times."""

import math
import re
import resource
import subprocess
import sys

import numpy as np
import pytest
from samples import weights

import tfmt as package

MEASURE = """if True:
    import numpy as np, tfmt
    tfmt.set_thread_count(1)
    row = np.random.default_rng(0).standard_normal(8192, np.float32)
    x = tfmt.asarray(np.broadcast_to(row, (2048, 8192)))
    def status(key):
        return int(open("/proc/self/status").read().split(key + ":")[1].split()[0]) << 10
    {prepare}
    open("/proc/self/clear_refs", "w").write("5")
    before = status("VmHWM") - status("RssFile")
    {work}
    print(status("VmHWM") - status("RssFile") - before)"""


def extra_bytes(prepare, work):
    """The peak memory of `work` on `x`, whose values would take 64 MB as f32."""
    script = MEASURE.format(prepare=prepare, work=work)
    return int(subprocess.run([sys.executable, "-c", script], check=True, stdout=-1).stdout)


@pytest.mark.parametrize(
    "work", ["tfmt.add(q, x, out=out)", "tfmt.sum(tfmt.Expr(q) * q)", "tfmt.max(q, axis=0)"]
)
def test_math_does_not_decode_the_whole_tensor(work):
    assert extra_bytes("q = x.to('q4_0'); out = tfmt.full(x.shape, 1, 'f16')", work) < 8 << 20


@pytest.mark.parametrize(
    "format", ["nvfp4_planes", "fp8_blocks(rows=-1,columns=-1)", "fp8_blocks(rows=-1,columns=1)"]
)
def test_a_scale_for_all_rows_needs_no_copy_of_them(format):
    assert extra_bytes(f"q = x.to('{format}')", "tfmt.copyto(q, x)") < 8 << 20


@pytest.mark.parametrize("columns", [-1, 1, 48])
def test_a_scale_for_all_rows_covers_all_of_them(columns):
    x = weights(1000, 240)
    x[-1, ::7] *= 20
    q = package.asarray(x).to(f"fp8_blocks(rows=-1,columns={columns})")
    largest = np.abs(x).max(0).reshape(-1, 240 if columns < 0 else columns).max(1)
    np.testing.assert_array_equal(np.asarray(q.field("s"))[0], largest / np.float32(448))
    np.testing.assert_allclose(np.asarray(q), x, rtol=1 / 16, atol=largest.max() / 1e5)


@pytest.mark.parametrize("format", ["nvfp4_planes", "fp8_blocks(rows=-1,columns=-1)"])
def test_a_conversion_with_such_a_scale_keeps_to_its_memory(tfmt, format):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (128 << 20, 128 << 20))

    x = package.asarray(np.broadcast_to(weights(8192).astype("f2"), (4096, 8192)))
    package.save("a.tfmt", {"w": x})
    result = tfmt.run("convert", "a.tfmt", "b.tfmt", "--format", format, preexec_fn=capped)
    assert result.returncode == 0, result.stderr
    assert package.load("b.tfmt")["w"].raw() == x.to(format).raw()


def tile_of(plan):
    return [int(n) for n in re.search(r"tiles of \[(.*?)\]", str(plan))[1].split(",")]


def test_transposing_act_order_computes_few_terms_for_each_value():
    """A panel needs the terms of its whole rows, so a narrow one would make the work quadratic."""
    columns = 28672
    source = package.Layout((8192, columns), "f32", "gptq(act_order=true)")
    assert (
        tile_of(package.Plan(source, package.Layout(source.shape, "f32", "ba")))[1] >= columns / 16
    )

    q = package.asarray(weights(136, 2560)).to("gptq(act_order=true)")
    q.set_field("g", np.random.default_rng(0).permutation(2560) // 128)
    np.testing.assert_array_equal(np.asarray(q.to("ba")), np.asarray(q))


def test_scales_for_columns_keep_tiles_small():
    scaled = package.Layout((32064, 4096), "f32", "fp8_blocks(rows=-1,columns=1)")
    plain = package.Layout(scaled.shape, "bf16")
    for plan in package.Plan(plain, scaled), package.Plan(scaled, plain):
        assert 4096 <= math.prod(tile_of(plan)) <= 1 << 17
