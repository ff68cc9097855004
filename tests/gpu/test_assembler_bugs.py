"""What NVIDIA's assemblers get wrong. Only `make test-drivers` on a card runs their code; the rest checks
that each assembler is given the PTX that is meant for it."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal, grid2, name

parametrize = pytest.mark.parametrize
CHAINS = [
    "maximum(maximum(a, -a), c)",
    "minimum(minimum(-a, -b), -c)",
    "maximum(maximum(a, -b), c)",
    "maximum(maximum(a, abs(b)), c)",
    "maximum(minimum(abs(a), c), 0)",
    "maximum(minimum(c, -a), 0)",
    "maximum(a, maximum(b, -c))",
    "maximum(maximum(a, -b), 0)",
    "maximum(maximum(a, b * -1), c)",
    "minimum(minimum(a - (a + b), c), a)",
    "maximum(maximum(~a + 1, b), c)",
]


@parametrize("dtype", [tl.int8, tl.int16, tl.int32, tl.int64], ids=name)
@parametrize("chain", CHAINS)
def test_a_chain_of_extrema_keeps_its_signs(memory, chain, dtype):
    expression = chain.replace("maximum", "tl.maximum").replace("minimum", "tl.minimum")
    kernel = eft.jit(f"""
def kernel(x, out):
    i = tl.arange(0, 128)
    a, b, c = tl.load(x + i), tl.load(x + 128 + i), tl.load(x + 256 + i)
    tl.store(out + i, {expression})
""")
    x, out = memory.small((3, 128), 60), memory.empty(128, dtype)
    kernel[(1,)](memory.put(x, dtype), out)
    assert_equal(memory.get(out), eval(chain, {**vars(np), **dict(zip("abc", x))}))


@parametrize("is_abs", [False, True])
def test_a_reduction_keeps_its_signs(memory, is_abs):
    @eft.jit
    def kernel(x, out, IS_ABS: tl.constexpr):
        a = tl.load(x + grid2(128, 4))
        tl.store(out + tl.arange(0, 128), tl.max(tl.abs(a) if IS_ABS else -a, 1))

    x, out = memory.small((128, 4), 99), memory.empty(128, tl.int32)
    kernel[(1,)](memory.put(x, tl.int32), out, is_abs)
    assert_equal(memory.get(out), (abs(x) if is_abs else -x).max(1))


@parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_the_abs_of_the_least_integer_is_negative(device, dtype):
    @eft.jit
    def kernel(x, out):
        i = tl.arange(0, 4)
        size = tl.abs(tl.load(x + i))
        tl.store(out + i, tl.maximum(size, 0))
        tl.store(out + 4 + i, size < 0)

    out = device.put(np.zeros(8, dtype))
    kernel[(1,)](device.put(np.array([np.iinfo(dtype).min, -3, 0, 4], dtype)), out)
    assert device.get(out).tolist() == [0, 3, 0, 4, 1, 0, 0, 0]


@eft.jit
def spill_a_bound(x, rows, trips):
    i = tl.arange(0, 128)[:, None]
    cells, first = i * 16 + tl.arange(0, 16)[None, :], tl.program_id(0) * 128
    tile, row = tl.load(x + cells), tl.load(rows + i)
    mixed = row
    for trip in range(first + 1, trips):
        tile = tile * 3 + (first + row)
        mixed = (mixed * 5 + trip) ^ (first + row + 8)
    tl.store(x + cells, tile)
    tl.store(rows + i, mixed)


@parametrize("registers", [24, 26, 32])
def test_a_kernel_that_spills_keeps_its_bounds(memory, registers):
    tile, row = memory.small((128, 16)), memory.small((128, 1))
    x, rows = memory.put(tile, tl.int32), memory.put(row, tl.int32)
    spill_a_bound[(1,)](x, rows, 4, maxnreg=registers)
    mixed = row
    for trip in range(1, 4):
        tile, mixed = tile * 3 + row, (mixed * 5 + trip) ^ (row + 8)
    assert_equal(memory.get(x), tile)
    assert_equal(memory.get(rows), mixed)


@eft.jit
def spill_scanned_tiles(x, out, trips):
    cells = tl.arange(0, 128)[:, None] * 4 + tl.arange(0, 4)[None, :]
    p, q, r, s, t = [tl.load(x + 512 * k + cells) for k in (0, 1, 2, 3, 4)]
    for _ in range(trips):
        p = tl.cumsum(p, 1, reverse=True) ^ q
        q = tl.cumsum(q, 1, reverse=True) ^ r
        r = tl.cumsum(r, 1) + s
        s = s + t
        t = tl.cumsum(t, 1)
        for k in tl.static_range(5):
            tl.store(out + 512 * k + cells, (p, q, r, s, t)[k])


@parametrize("dtype, registers", [(tl.int32, 24), (tl.int32, 26), (tl.int64, 40)])
def test_a_kernel_that_spills_scans_the_tiles_that_it_stores(memory, dtype, registers):
    tiles = memory.small((5, 128, 4)).astype(np.int64)
    out = memory.put(np.zeros_like(tiles), dtype)
    spill_scanned_tiles[(1,)](memory.put(tiles, dtype), out, 3, maxnreg=registers)
    p, q, r, s, t = tiles
    for _ in range(3):
        p = p[:, ::-1].cumsum(1)[:, ::-1] ^ q
        q = q[:, ::-1].cumsum(1)[:, ::-1] ^ r
        r, s, t = r.cumsum(1) + s, s + t, t.cumsum(1)
    assert_equal(memory.get(out), np.stack([p, q, r, s, t]))


PRINT_PTX = """
    import numpy as np, eft, eft.language as tl

    @eft.jit
    def kernel(x, out):
        narrow = tl.load(x + 1).to(tl.float32).to(tl.float8e4nv)
        tl.store(out, tl.maximum(tl.load(x), 5) + narrow.to(tl.float32))

    x, out = eft.to_device(np.int32([2, 3]), "cuda"), eft.to_device(np.float32([0]), "cuda")
    print(kernel[(1,)](x, out).asm["ptx"])
    assert out.numpy()[0] == 8
"""


@parametrize(
    "gpu_name, driver, has_max", [("sm_90", "12.2", True), ("sm_90", "12.9", False), ("sm_80", "12.9", True)]
)
def test_a_workaround_is_only_for_assemblers_that_need_it(simulate, gpu_name, driver, has_max):
    assert ("max.s32" in simulate(PRINT_PTX, GPUSIM_DEVICES=gpu_name, GPUSIM_DRIVER=driver)) == has_max


@parametrize("driver, spilled, hides", [("13.0", 8, True), ("13.0", 0, False), ("13.2", 8, False)])
def test_only_a_kernel_that_spills_hides_its_constants(simulate, driver, spilled, hides):
    for _ in "compiled", "cached":
        ptx = simulate(PRINT_PTX, GPUSIM_DRIVER=driver, GPUSIM_SPILLED_BYTES=spilled)
        assert ("%smid" in ptx) == hides


STORE_A_TILE = """
    import numpy as np, eft, eft.language as tl

    @eft.jit
    def kernel(x, trips):
        cells = tl.arange(0, 128)[:, None] * 8 + tl.arange(0, 8)[None, :]
        tile = tl.load(x + cells)
        for _ in range(trips):
            tl.store(x + cells, tile)
            tile = {step}

    x = eft.to_device(np.ones((128, 8), "{dtype}"), "cuda")
    print(kernel[(1,)](x, 2).asm["ptx"])
    assert x.numpy()[-1].tolist() == {row}
"""


@parametrize(
    "step, dtype, row, spilled, copies",
    [
        ("tl.cumsum(tile, 1)", "int32", [*range(1, 9)], 8, True),
        ("tl.cumsum(tile, 1)", "int32", [*range(1, 9)], 0, False),
        ("tile + tl.flip(tile, 1)", "float64", [2] * 8, 8, True),
        ("tile + tl.flip(tile, 1)", "float16", [2] * 8, 8, True),
        ("tile + tl.flip(tile, 1)", "int8", [2] * 8, 8, True),
        ("tile + tl.sum(tile, 1)[:, None]", "int32", [9] * 8, 8, False),
    ],
)
def test_a_kernel_that_spills_stores_copies_of_tiles_that_mix(simulate, step, dtype, row, spilled, copies):
    ptx = simulate(
        STORE_A_TILE.format(step=step, dtype=dtype, row=row),
        GPUSIM_DRIVER="13.2",
        GPUSIM_SPILLED_BYTES=spilled,
    )
    assert ("%smid" in ptx) == copies


@parametrize("knows_its_release", [True, False])
def test_an_older_ptxas_gets_ptx_that_it_takes(simulate, tmp_path, knows_its_release):
    ptxas = tmp_path / "ptxas"
    banner = "echo 'Cuda compilation tools, release 12.0, V12.0.140'" if knows_its_release else "false"
    ptxas.write_text(
        f'#!/bin/sh\nif [ "$1" = --version ]; then {banner}; exit; fi\n'
        'grep -Eq "^.version ([67].|8.0)" "$5" && { cat "$5"; printf "\\0"; } > "$4"\n'
    )
    ptxas.chmod(0o700)
    assert "e4m3" in simulate(PRINT_PTX, GPUSIM_DEVICES="sm_90")
    assert "e4m3" not in simulate(PRINT_PTX, GPUSIM_DEVICES="sm_90", EFT_PTXAS=ptxas)
