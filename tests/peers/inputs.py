"""Random tensors. Each is a function of its kind, its type and the run's seed."""

import pytest

torch = pytest.importorskip("torch")

ROWS, COLS = 128, 256
RUN = 32  # the longest block, so that blocks of 16 see the same patterns


def randint(low, high, *shape):
    return torch.randint(low, high + 1, shape)


def gaussian():
    return torch.randn(ROWS, COLS) * 2.0 ** (torch.rand(()) * 16 - 10)


def heavy_tailed():
    return torch.distributions.StudentT(2.5).sample((ROWS, COLS)).clamp(-1e4, 1e4)


def wide():
    """Runs of very different sizes, so that E4M3 scales underflow, and zeros of both signs."""
    runs = torch.randn(ROWS * COLS // RUN, RUN)
    runs *= 2.0 ** randint(-20, 10, len(runs), 1)
    runs *= torch.rand(len(runs), 1) > 0.05
    runs *= torch.rand(runs.shape) > 0.05
    return runs.reshape(ROWS, COLS)


def ties():
    """Short mantissas under a tensor scale of 1, which land on ties of elements and of scales."""
    count = ROWS * COLS // RUN
    limits = torch.tensor([16, 24, 28, 30, 31])[randint(0, 4, count, 1)]
    runs = randint(-32, 32, count, RUN).clamp(-limits, limits) / 4
    runs *= torch.where(torch.rand(count, 1) < 0.5, 1, randint(16, 31, count, 1) / 16)
    runs *= 2.0 ** randint(-10, 7, count, 1)
    runs[0, 0] = 6 * 448
    return runs.reshape(ROWS, COLS)


def near_ties():
    """The same, moved by up to two FP32 steps, where the order of operations decides."""
    values = ties()
    steps = randint(-2, 2, ROWS, COLS).int() * (values != 0)
    return (values.view(torch.int32) + steps).view(torch.float32)


def tiny():
    """Around FP32's smallest normal value, where E8M0 scales reach their lowest byte."""
    return torch.randn(ROWS, COLS) * 2.0 ** randint(-126, -110, ROWS, 1)


def make(kind, dtype, seed):
    torch.manual_seed(seed)
    return kind().to(dtype)


def cases(*dtypes):
    """Parametrizes a test over `kind` and `dtype`."""
    pairs = [(kind, dtype) for kind in (gaussian, heavy_tailed, wide, ties) for dtype in dtypes]
    pairs.append((near_ties, torch.float32))
    names = [f"{kind.__name__}-{str(dtype).removeprefix('torch.')}" for kind, dtype in pairs]
    return pytest.mark.parametrize(("kind", "dtype"), pairs, ids=names)


F32, BF16, FP16 = torch.float32, torch.bfloat16, torch.float16
