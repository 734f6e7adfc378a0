"""Packers as the authors of kernels would write them, in NumPy, for the tests of `tfmt.learn`."""

import ml_dtypes
import numpy as np

import tfmt

# Each is (pack, like, multiple), by name.
PACKERS = {}


def packer(like, multiple):
    def add(function):
        PACKERS[function.__name__] = (function, like, multiple)
        return function

    return add


def field(w, name):
    return np.asarray(w.field(name))


def panels(x, rows, columns=None):
    """Cuts a matrix into tiles. The axes are the row of tiles, the tile, its row and its column."""
    columns = columns or x.shape[1]
    return x.reshape(-1, rows, x.shape[1] // columns, columns).swapaxes(1, 2)


def side_by_side(*parts, axes=2):
    """Joins the bytes of arrays that agree in their first `axes`."""
    rows = [np.ascontiguousarray(part).reshape(*part.shape[:axes], -1) for part in parts]
    return np.concatenate([row.view(np.uint8) for row in rows], -1)


def squeeze(codes, bits):
    """Puts the codes of the last axis side by side, from the lowest bit on."""
    codes = codes.astype(np.uint8) & (2**bits - 1)
    return sum(codes[..., i :: 8 // bits] << i * bits for i in range(8 // bits))


def padded(x, rows, columns=1, **how):
    return np.pad(x, [(0, -x.shape[0] % rows), (0, -x.shape[1] % columns)], **how)


def torch_codes(q, rows=64):
    whole = len(q) // rows * rows
    main = q[:whole].reshape(-1, 2, rows // 2, q.shape[1]).transpose(0, 3, 2, 1)
    return np.concatenate([squeeze(main.ravel(), 4), squeeze(q[whole:].T.ravel(), 4)])


@packer("q4_0", (16, 32))
def torch_cpu(w):
    d = field(w, "d").T.astype(np.float32)
    return torch_codes(field(w, "q")), np.stack([d, np.zeros_like(d)], -1)


@packer("gptq(bits=4,group_size=64,symmetric=false,version=2)", (16, 64))
def torch_cpu_with_zero_points(w):
    s = field(w, "s").T.astype(np.float32)
    return torch_codes(field(w, "q"), 32), np.stack([s, (8 - field(w, "z").T.astype("f4")) * s], -1)


@packer("mlx(bits=4,group_size=128,scale_dtype=bf16)", (8, 128))
def torch_cuda(w):
    q = field(w, "q")
    q = q.reshape(-1, 8, q.shape[1] // 128, 4, 4, 4, 2).transpose(0, 2, 1, 5, 3, 6, 4)
    words = squeeze(q.reshape(*q.shape[:5], 8), 4).view(np.int32)
    return words, np.stack([field(w, "s").T, field(w, "b").T], -1)


def marlin_codes(q):
    q = q.reshape(-1, 4, 2, 8, q.shape[1] // 16, 2, 4, 2).transpose(4, 0, 3, 6, 1, 7, 2, 5)
    return squeeze(q.reshape(len(q), -1), 4).view(np.int32)


def marlin_order(x):
    return x.T.reshape(x.shape[1], -1, 8, 8).swapaxes(2, 3).reshape(x.shape[::-1])


@packer("gptq(bits=4,group_size=128)", (64, 128))
def marlin_symmetric(w):
    return marlin_codes(field(w, "q")), marlin_order(field(w, "s"))


@packer("awq(bits=4,group_size=64)", (64, 64))
def marlin_with_zero_points(w):
    zeros = marlin_order(field(w, "z")).reshape(-1, 4, 2).swapaxes(1, 2).reshape(-1, 8)
    return marlin_codes(field(w, "q")), marlin_order(field(w, "s")), squeeze(zeros, 4)


@packer("mxfp4", (64, 32))
def marlin_mxfp4(w):
    scales = marlin_order(field(w, "d")).reshape(-1, 4)[:, [0, 2, 1, 3]]
    return marlin_codes(field(w, "q")), scales.view(ml_dtypes.float8_e8m0fnu)


@packer("f32", (1, 1))
def xnnpack_f32(w):
    tiles = panels(padded(np.asarray(w), 16), 16, 1)
    return side_by_side(np.zeros((len(tiles), 16), "f4"), tiles, axes=1).view(np.float32)


@packer("bf16", (1, 1))
def panels_of_six_in_pairs(w):
    return panels(padded(np.asarray(w), 6, 2), 6, 2)


@packer("f16", (1, 1))
def panels_of_seven_widened(w):
    return panels(padded(np.asarray(w), 7), 7, 1).astype(np.float32)


@packer("f32", (1, 1))
def narrower_last_panel(w):
    x = np.asarray(w)
    return np.concatenate([x[i : i + 24].T.ravel() for i in range(0, len(x), 24)])


@packer("fp8_blocks(rows=1,columns=-1)", (16, 16))
def aiter(w):
    return panels(field(w, "q"), 16, 16), field(w, "s")


ROW_INT8 = "tile 1x* 4; field s f32 @0; tile 1x1 1; field q s8 @0; code q; scale s"


@packer(tfmt.register_encoding("int8_in_rows", ROW_INT8), (1, 1))
def xnnpack_int8(w):
    q, s = padded(field(w, "q"), 8, 8), padded(field(w, "s"), 8).reshape(-1, 8)
    sums = -q.sum(1, dtype=np.int32).reshape(-1, 8)
    return side_by_side(sums, panels(q, 8, 8), s, np.zeros_like(s), axes=1)


@packer("u8", (1, 1))
def xnnpack_qu8(w):
    q = padded(np.asarray(w), 4, 2, constant_values=119)
    sums = (q.shape[1] * 3 * 119 - 3 * q.sum(1, dtype=np.int32)).reshape(-1, 4)
    return side_by_side(sums, panels(q, 4, 2), axes=1)


@packer("s8", (16, 4))
def onednn_compensation(w):
    q = np.asarray(w)
    return panels(q, 16, 4), -128 * q.sum(1, dtype=np.int32)


@packer("s8", (32, 4))
def fbgemm(w):
    return panels(np.asarray(w).view(np.uint8) ^ 128, 32, 4).swapaxes(0, 1)


BF16_BLOCKS = "compressed_tensors(bits=4,group_size=32,scale_dtype=bf16,zero_points=none)"


@packer(BF16_BLOCKS, (1, 32))
def kleidiai(w):
    q, s = (padded(field(w, name), 4, mode="edge") for name in "qs")
    codes = panels(q, 4, 32).reshape(len(q) // 4, -1, 4, 2, 2, 8).transpose(0, 1, 4, 2, 5, 3)
    blocks = side_by_side(squeeze(codes ^ 8, 4), panels(s, 4, 1))
    products = (q.reshape(len(q), -1, 32).astype("f4") - 8).sum(-1) * s.astype("f4")
    sums = products.sum(1).reshape(-1, 4)
    return side_by_side(blocks, sums, np.zeros_like(sums), axes=1)


@packer("matmul_nbits(bits=4,group_size=128)", (1, 128))
def mlas(w):
    q = panels(padded(field(w, "q"), 4), 4, 128)
    codes = squeeze(q.reshape(*q.shape[:3], 2, 64).swapaxes(3, 4), 4)
    return codes, np.asarray(w.plane("scales")), np.asarray(w.plane("zero_points"))


@packer("q8_0", (16, 32))
def ggml_amx(w):
    q = panels(field(w, "q"), 16, 32)
    codes = q.reshape(*q.shape[:3], 8, 4).swapaxes(2, 3)
    return side_by_side(codes, panels(field(w, "d"), 16, 1), 128 * q.sum(-1, dtype=np.int32))


@packer("q4_0", (1, 32))
def ggml_hexagon(w):
    q = panels(padded(field(w, "q"), 32, constant_values=8), 32, 32)
    codes = squeeze(q.reshape(*q.shape[:3], 16, 2).swapaxes(2, 3), 4)
    return side_by_side(codes, panels(padded(field(w, "d"), 32), 32, 1))


@packer("s4", (4, 64))
def tensorrt_llm(w):
    q = panels(np.asarray(w).astype(np.int8) + 8, 4, 64)
    return squeeze(q.reshape(*q.shape[:3], 2, 4, 8).swapaxes(4, 5).reshape(len(q), -1), 4)


@packer("u4", (1, 1))
def rows_padded_to_32(w):
    return squeeze(padded(np.asarray(w).astype(np.uint8), 1, 32, constant_values=15), 4)


@packer("q4_0", (20, 320))
def records(w):
    block = np.dtype([("tag", "u1"), ("d", ">f2"), ("q", "u1", 16), ("one", "<f4")])
    d = field(w, "d")
    out = np.zeros(d.shape, block)
    out["tag"], out["d"], out["one"] = 0xA5, d, 1
    out["q"] = np.packbits(np.unpackbits(field(w, "q")[..., None], -1)[..., 4:]).reshape(
        *d.shape, 16
    )
    return out


@packer("q4_0", (8, 32))
def codes_as_int8(w):
    d = field(w, "d")
    return panels(field(w, "q").astype(np.int8) - 8, 8, 4), np.stack([d, d, -8 * d], -1)


@packer("q4_0", (4, 32))
def scales_over_16(w):
    return squeeze(field(w, "q") ^ 8, 4), field(w, "d").astype(np.float32) / 16


@packer("q4_1", (2, 32))
def block_sums_as_floats(w):
    q, d = field(w, "q"), field(w, "d").astype(np.float32)
    sums = q.reshape(*d.shape, 32).sum(-1, dtype=np.float32)
    return np.asarray(w.plane("data")), (d * sums).T


@packer("q4_k", (4, 256))
def q4_k_unpacked(w):
    parts = [panels(field(w, name), 4, count) for name, count in (("s", 8), ("m", 8), ("dm", 1))]
    wide = panels(field(w, "d").astype(np.float32), 4, 1)
    return side_by_side(squeeze(panels(field(w, "q"), 4, 256), 4), *parts, wide)


@packer("q4_k", (1, 256))
def q4_k_multiplied_out(w):
    d, dm = (field(w, name).astype(np.float32).repeat(8, 1) for name in ("d", "dm"))
    return squeeze(field(w, "q"), 4), d * field(w, "s"), dm * field(w, "m")


@packer("q6_k", (8, 256))
def q6_k_as_int8(w):
    return field(w, "q").astype(np.int8) - 32, field(w, "s").T, field(w, "d").T


@packer("q3_k", (1, 256))
def q3_k_in_signed_nibbles(w):
    return squeeze(field(w, "q") - 4, 4), field(w, "s"), field(w, "d")


@packer("q8_k", (2, 256))
def q8_k_with_its_sums(w):
    return [panels(field(w, name), 2, 1) for name in ("q", "d", "bsums")]


@packer("q5_0", (4, 32))
def fifth_bits_after_the_nibbles(w):
    q = panels(field(w, "q"), 4, 32)
    return side_by_side(squeeze(q, 4), ~squeeze(q >> 4, 1), panels(field(w, "d"), 4, 1))


@packer("iq2_xxs", (2, 256))
def grid_blocks_in_pairs(w):
    return panels(np.asarray(w.plane("data")), 2, 66)


@packer("nf4", (16, 64))
def nf4_by_columns(w):
    q, s = (field(w, name).reshape(w.shape[0], -1) for name in "qs")
    return squeeze(panels(q, 16, 8), 4).swapaxes(0, 1), s.T


@packer("nvfp4_planes", (128, 64))
def nvfp4_swizzled(w):
    scales = panels(field(w, "s"), 128, 4)
    scales = scales.reshape(*scales.shape[:2], 4, 32, 4).swapaxes(2, 3)
    return w.plane("weight"), scales, field(w, "g")


@packer("gptq(bits=3,group_size=32)", (32, 32))
def gptq_3_bits(w):
    return tuple(w.plane(name) for name in w.format.encoding.planes)


@packer("gptq(bits=4,group_size=32,act_order=true,symmetric=false)", (8, 32))
def act_order_kept(w):
    return squeeze(field(w, "q"), 4), field(w, "z") + 1, field(w, "s"), field(w, "g")


@packer("q4_0", (8, 32))
def gptq_arrays_with_constant_zeros(w):
    d = field(w, "d").T
    zeros = np.full((len(d), d.shape[1] // 8), 0x77777777, np.int32)
    return squeeze(field(w, "q"), 4).view(np.int32).T, zeros, d, np.zeros(w.shape[0], "f4")


@packer("compressed_tensors(bits=4,group_size=128,zero_points=none)", (1, 128))
def scale_in_each_block(w):
    return side_by_side(
        panels(field(w, "s").repeat(4, 1), 1, 1), squeeze(panels(field(w, "q"), 1, 32), 4)
    )


@packer("int8_in_rows", (4, 16))
def row_scale_in_each_tile(w):
    q = panels(field(w, "q"), 4, 16)
    return side_by_side(q, panels(field(w, "s").repeat(q.shape[1], 1), 4, 1))


@packer("q4_0", (2, 32))
def codes_then_scales_in_each_row(w):
    return side_by_side(squeeze(field(w, "q"), 4), field(w, "d"), axes=1)


@packer("q4_0", (2, 32))
def codes_then_scales_for_each_group(w):
    return side_by_side(
        squeeze(panels(field(w, "q"), 1, 32), 4).swapaxes(0, 1), field(w, "d").T, axes=1
    )


@packer("mlx(bits=2,group_size=32)", (1, 32))
def bit_planes_by_columns(w):
    q = padded(field(w, "q"), 8).T
    return np.stack([squeeze(q, 1), squeeze(q >> 1, 1)], 1), field(w, "s"), -field(w, "b")


@packer("f16", (1, 1))
def large_padded_tiles(w):
    return panels(padded(np.asarray(w), 256, 16), 256, 16).swapaxes(2, 3)


@packer("s8", (8, 512))
def long_blocks_of_columns(w):
    return panels(np.asarray(w), 8, 512).transpose(1, 0, 3, 2)


@packer("q6_k", (1, 256))
def q6_k_in_four_arrays(w):
    q = field(w, "q")
    return squeeze(q, 4), squeeze(q >> 4, 2), field(w, "s"), field(w, "d")


@packer("q8_0", (1, 32))
def three_slices_of_a_signed_code(w):
    q = field(w, "q").view(np.uint8)
    return (
        side_by_side(squeeze(q, 2), ~squeeze(q >> 2, 2), axes=1),
        squeeze(q >> 4, 4),
        field(w, "d"),
    )


@packer("q4_0", (1, 32))
def sums_of_nine_bits(w):
    sums = panels(padded(field(w, "q"), 4), 4, 32).sum(-1, dtype=np.uint64)
    words = sum(sums[..., i] << 9 * i + 3 for i in range(4))
    return np.asarray(w.plane("data")), words


@packer("q4_0", (1, 32))
def zero_points_at_the_end_of_each_row(w):
    d = field(w, "d")
    return side_by_side(squeeze(field(w, "q"), 4), d, np.full(d.shape, 8, np.uint16), axes=1)


@packer("iq4_nl", (1, 32))
def table_looked_up(w):
    table = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
    return np.array(table, np.int8)[field(w, "q")], field(w, "d")


@packer("s8", (1, 1))
def narrower_last_panel_with_sums(w):
    cuts = np.split(np.asarray(w), range(16, w.shape[0], 16))
    return np.concatenate([side_by_side(x.sum(1, dtype="i4"), x.T, axes=0) for x in cuts])


@packer("u8", (8, 4))
def tagged_panels(w):
    tags = np.tile(np.frombuffer(b"PANELv1\0", np.uint8), (w.shape[0] // 8, 1))
    return side_by_side(tags, panels(np.asarray(w), 8, 4), axes=1)


@packer("awq(bits=4,group_size=32)", (8, 32))
def zero_points_taken_from_the_codes(w):
    return (field(w, "q") - field(w, "z").repeat(32, 1)).view(np.int8), field(w, "s")


@packer("q4_0", (2, 32))
def codes_in_both_orders(w):
    return squeeze(field(w, "q"), 4), squeeze(field(w, "q").T, 4), field(w, "d")
