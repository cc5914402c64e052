"""A program written against the first release. It must keep passing, unchanged."""

import fp4lab
import fp4lab.testing
import numpy as np

# Every row holds E2M1's values four times over, so MXFP4 keeps them, with scales of 1.
x = np.tile(np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6]), (32, 4))

q = fp4lab.quantize(x, "mxfp4", threads=2)
assert (q.scheme, q.shape, q.codes[0, 0], q.scales[0, 0]) == ("mxfp4", (32, 32), 0x10, 127)
assert np.array_equal(q.dequantize(), x)
assert np.array_equal(fp4lab.fake_quantize(x, "mxfp4:rule=rceil"), x)

results = fp4lab.analyze({"x": x}, "mxfp4:block={16,32}")
assert [(r["tensor"], r["bits_per_value"], r["mse"]) for r in results] == [
    ("x", 4.5, 0),
    ("x", 4.25, 0),
]

d = fp4lab.gemm(x, x, "mxfp4", accumulate="blackwell")
assert np.array_equal(d, x @ x.T)
parts = fp4lab.Quantized.from_parts(q.codes, q.scales, scheme="mxfp4")
fp4lab.testing.assert_gemm(parts, parts, d)
fp4lab.testing.assert_quantized(x, q.codes, q.scales, scheme="mxfp4", strict=True)

result = fp4lab.check(x, q.codes << 4 | q.codes >> 4, q.scales, scheme="mxfp4")
assert (result.verdict, [finding.id for finding in result.findings]) == ("fault", ["nibble-order"])

np.save("grid.npy", x)
assert np.array_equal(fp4lab.load("grid.npy")["grid"], x)
FINISHED = True
