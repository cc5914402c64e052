import functools
import importlib
import os
import runpy
import subprocess
import sys
from pathlib import Path

import fp4lab
import numpy as np
import pytest

jax = pytest.importorskip("jax", reason="JAX is missing; run scripts/test --all")
jnp = jax.numpy
fj = pytest.importorskip("fp4lab.jax", exc_type=ModuleNotFoundError)

from fp4lab.jax import _calls  # noqa: E402
from fp4lab.jax._observers import observing  # noqa: E402

DENSE = (((2,), (0,)), ((), ()))
PLAIN = (((1,), (0,)), ((), ()))


def test_arrays_pass_as_they_are(normal):
    x = jnp.asarray(normal(8, 64), jnp.bfloat16)
    result = fp4lab.fake_quantize(x, "nvfp4")
    assert isinstance(result, jax.Array)
    assert result.tobytes() == fp4lab.fake_quantize(np.array(x), "nvfp4").tobytes()
    assert fp4lab._arrays.as_floats(x, "x").ctypes.data == x.unsafe_buffer_pointer()


@pytest.mark.parametrize("recipe", ["te_nvfp4", "te_nvfp4_no_rht"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_compiled_product_has_the_bits_of_cpp(recipe, dtype, normal, cpp_layer):
    x, w, dy = (normal(*shape).astype(dtype) for shape in ((2, 20, 64), (48, 64), (2, 20, 48)))

    @jax.jit
    def passes(step):
        product = functools.partial(
            fj.dot_general, dimension_numbers=DENSE, recipe=recipe, name="up", seed=7, step=step
        )
        y, backward = jax.vjp(product, x, w.T)
        dx, dkernel = backward(dy)
        return y, dx, dkernel.T

    for step in (0, 1):
        assert b"".join(np.float32(part).tobytes() for part in passes(step)) == cpp_layer(
            x, w, dy, recipe, 7, "up", step
        )


def test_any_axes_give_what_lax_gives_on_small_integers():
    random = np.random.default_rng(1)
    a, b = (random.integers(-4, 5, shape).astype("f") for shape in ((3, 2, 5, 4), (4, 6, 2, 3)))
    axes = (((0, 3), (3, 0)), ((1,), (2,)))
    results = []
    for product in (functools.partial(fj.dot_general, recipe="bf16"), jax.lax.dot_general):
        y, backward = jax.vjp(lambda a, b, product=product: product(a, b, axes), a, b)
        results.append([part.tolist() for part in (y, *backward(jnp.sign(y)))])
    assert results[0] == results[1]


def test_vmap_and_scan_equal_a_loop(normal):
    xs, w = normal(3, 16, 32), normal(32, 16)
    gradient = jax.grad(lambda w, x, step: jnp.sum(fj.dot_general(x, w, PLAIN, step=step) ** 2))
    steps = jnp.arange(3)
    looped = np.stack([gradient(w, x, step) for step, x in enumerate(xs)]).tobytes()
    assert jax.vmap(gradient, (None, 0, 0))(w, xs, steps).tobytes() == looped
    assert jax.lax.scan(lambda _, at: (0, gradient(w, *at)), 0, (xs, steps))[1].tobytes() == looped


def test_without_a_step_other_data_draws_other_bits(normal):
    w, dy = normal(32, 16), normal(16, 16)

    def dx(x):  # which depends on x only through the random bits
        return jax.vjp(lambda x: fj.dot_general(x, w, PLAIN), x)[1](dy)[0].tobytes()

    x = normal(16, 32)
    assert dx(x) == dx(x) != dx(x + 1)


def test_large_operands_do_not_stall_the_host_call(normal):
    x = normal(512, 512)
    y = jax.jit(lambda x: fj.dot_general(x, x, PLAIN, recipe="all=nvfp4"))(x)
    assert y.tobytes() == fp4lab.gemm(x, x.T, "nvfp4").tobytes()


def test_bad_arguments_are_found_while_tracing():
    x = jnp.ones((4, 4))
    with pytest.raises(ValueError, match="te_nvfp4"):
        fj.dot_general(x, x, PLAIN, recipe="te_nvfp")
    with pytest.raises(ValueError, match="hopper"):
        fj.dot_general(x, x, PLAIN, accumulate="hopper")
    with pytest.raises(TypeError, match="int32"):
        fj.dot_general(x.astype(int), x, PLAIN)
    with pytest.raises(TypeError, match="contracting"):
        fj.dot_general(x, x[:3], PLAIN)


def test_a_step_compiled_earlier_is_recorded_under_flaxs_names(normal, tmp_path, command):
    nn = pytest.importorskip("flax.linen")
    dense = functools.partial(
        nn.Dense, dot_general=functools.partial(fj.dot_general, recipe="bf16")
    )
    model, x = nn.Sequential([dense(16), nn.relu, dense(8)]), normal(48, 32)
    parameters = model.init(jax.random.key(0), x)
    step = jax.jit(jax.grad(lambda parameters: jnp.sum(model.apply(parameters, x) ** 2)))
    step(parameters)
    with fj.record(tmp_path / "r"):
        gradients = step(parameters)
    tensors = fp4lab.load(tmp_path / "r")
    assert tensors["layers_0.x"].tobytes() == x.tobytes()
    np.testing.assert_allclose(
        tensors["layers_2.x"].T @ tensors["layers_2.dy"],
        gradients["params"]["layers_2"]["kernel"],
        rtol=0.05,
        atol=0.1,
    )
    assert len(command("plan", tmp_path / "r")) == 2


def test_scanned_layers_are_recorded_apart(normal, tmp_path):
    x, kernels = normal(16, 16), normal(3, 16, 16)
    with fj.record(tmp_path / "r"):
        y = jax.lax.scan(lambda x, w: (fj.dot_general(x, w, PLAIN, name="block"), None), x, kernels)
    assert y[0].shape == x.shape
    assert fp4lab.load(tmp_path / "r")["block.2.w"].tolist() == kernels[2].T.tolist()


def test_the_flax_example_learns():
    pytest.importorskip("flax")
    losses = runpy.run_path(Path(__file__).parents[2] / "python/examples/train_flax.py")["train"](
        "te_nvfp4", 100
    )
    assert np.mean(losses[-10:]) < losses[0] / 4


@pytest.mark.parametrize(
    "axes",
    [
        "bd,df->bf",
        "bd,df->fb",
        "btd,dhk->bhtk",
        "btd,hkd->bhtk",
        "btd,fd->bft",
        "ecd,edf->efc",
        "d,fd->f",
        "bdt,fd->bft",
        "bd,edf->bef",
    ],
)
@pytest.mark.parametrize("weights_first", [False, True])
def test_einsum_quantizes_the_weights_on_either_side(axes, weights_first):
    # Under MXFP4, a block of 7s becomes 6s.
    inputs, result = axes.split("->")
    names = inputs.split(",")
    x, w = (
        np.full([32 if a == "d" else 2 for a in name], v, "f")
        for name, v in zip(names, (1, 7), strict=True)
    )
    order = -1 if weights_first else 1
    product = functools.partial(fj.dot_general, recipe="w=mxfp4", accumulate="fp32")
    y = jnp.einsum(f"{','.join(names[::order])}->{result}", *(x, w)[::order], _dot_general=product)
    assert set(y.ravel().tolist()) == {32 * 6}


def test_weights_on_the_left_give_the_transposed_bits(normal):
    x, w, dy = normal(16, 32), normal(48, 32), normal(16, 48)
    product = functools.partial(
        fj.dot_general, dimension_numbers=(((1,), (1,)), ((), ())), name="up", step=0
    )
    passes = (product, lambda x, w: product(w, x, weights="lhs").T)
    right, left = ([y, *backward(dy)] for y, backward in (jax.vjp(f, x, w) for f in passes))
    assert [part.tobytes() for part in left] == [part.tobytes() for part in right]


@pytest.mark.parametrize(
    ("name", "each"),
    [
        (None, lambda f, ws: [f(w) for w in ws]),
        (None, jax.lax.map),
        ("block", jax.lax.map),
        ("block", lambda f, ws: jax.lax.map(jax.checkpoint(f), ws)),
        ("block", lambda f, ws: jax.vmap(f)(ws)),
    ],
)
def test_layers_that_share_a_name_and_a_step_draw_their_own_bits(name, each, normal):
    x, dy = normal(16, 32), normal(16, 16)

    def dw(w):  # which depends on w only through the random bits
        return jax.vjp(lambda w: fj.dot_general(x, w, PLAIN, name=name, step=3), w)[1](dy)[0]

    first, second = each(dw, normal(2, 32, 16))
    assert first.tobytes() != second.tobytes()


def test_a_function_traced_before_draws_other_bits_for_each_index_of_vmap(normal):
    x, w, dy = normal(16, 32), normal(16, 32), normal(16, 16)
    dx = jax.jit(lambda dy: layer_passes(x, w, dy, name="up", step=0)[1])
    dx(dy)
    first, second = jax.vmap(dx)(np.stack([dy, dy]))
    assert first.tobytes() != second.tobytes()


@pytest.mark.parametrize("cached", [jax.jit, jax.checkpoint, lambda f: jax.jit(jax.checkpoint(f))])
@pytest.mark.parametrize("scans", [False, True])
def test_a_cached_function_draws_other_bits_in_each_call_of_a_step(cached, scans, normal):
    x, w, dy = normal(1, 16, 32), normal(32, 16), normal(1, 16, 16)
    layer = functools.partial(fj.dot_general, rhs=w, dimension_numbers=PLAIN, name="up")

    def forward(x):
        return jax.lax.scan(lambda _, x: (0, layer(x)), 0, x)[1] if scans else layer(x[0])[None]

    def gradients(f):
        def loss(xs, step):
            with fj.at_step(step):
                return sum(jnp.vdot(f(each), dy) for each in xs)

        return [each.tobytes() for each in jax.jit(jax.grad(loss))([x] * 3, 5)]

    found = gradients(cached(forward))
    assert len(set(found)) == 3
    assert found == gradients(forward)


def test_tracing_again_stays_within_the_step(normal):
    x, w, traced = normal(16, 32), normal(32, 32), []

    @jax.jit
    def plain(x):
        traced.append("plain")
        return 2 * x

    @jax.jit
    def layer(x):
        traced.append("layer")
        return fj.dot_general(x, w, PLAIN, name="up")

    @jax.jit
    def train(x, step):
        with fj.at_step(step):
            return layer(layer(x))

    for step in range(3):
        train(plain(x), step)
    assert traced == ["plain", "layer", "layer"]


def test_an_old_jax_is_refused_by_its_version(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 6, 2))
    with pytest.raises(ImportError, match=r"needs JAX 0\.7\.2"):
        importlib.reload(fj)


def test_sums_that_are_not_blackwells_are_announced():
    with pytest.warns(UserWarning, match="'fp32'"):
        fj.dot_general(jnp.ones((4, 4)), jnp.ones((4, 4)), PLAIN, recipe="w=nvfp4")


def bits(*arrays):
    return b"".join(np.float32(each).tobytes() for each in arrays)


def layer_passes(x, w, dy, **options):
    y, backward = jax.vjp(lambda x, w: fj.dot_general(x, w.T, PLAIN, **options), x, w)
    return y, *backward(dy)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_products_are_calls_of_xla_and_no_callbacks(platform, normal):
    def step(x):
        q = fp4lab.quantize(x, "nvfp4")
        others = q.dequantize(), fp4lab.fake_quantize(x, "mxfp4"), fp4lab.gemm(x, q, "nvfp4")
        return layer_passes(x, x, x), others, fj.analyze(x, "nvfp4")

    text = jax.jit(step).trace(normal(32, 32)).lower(lowering_platforms=(platform,)).as_text()
    assert text.count("custom_call @fp4lab") == 9
    assert "callback" not in text


@pytest.fixture(params=["handlers", "cpu", "cuda-sim"])
def route(request, monkeypatch):
    """XLA's handlers; or callbacks into the same C++, also with its GPU code in the simulator."""
    if request.param == "handlers":
        assert _calls.has_handlers()
        yield
        return
    monkeypatch.setattr(_calls, "_registered", lambda: False)
    on_host = functools.partial(_calls.run_on_host, device=request.param)
    monkeypatch.setattr(_calls, "run_on_host", on_host)
    jax.clear_caches()
    yield
    jax.clear_caches()


def test_traced_functions_and_experts_have_the_bits_of_the_host(route, normal, cpp_layer):
    x, w, c = normal(40, 64), normal(24, 64), normal(40, 24)
    x[0] *= 1e-40  # which XLA's threads would flush to zero

    def functions(x, w, c):
        q = fp4lab.quantize(x, "nvfp4", scale_layout="128x4")
        return (
            *(q.codes, q.scales, q.tensor_scale, q.dequantize()),
            fp4lab.fake_quantize(x, "mxfp8"),
            fp4lab.gemm(q, w, "nvfp4", c=c, bias=c[0], alpha=0.3, output_type="bf16"),
        )

    assert bits(*jax.jit(functions)(x, w, c)) == bits(*functions(x, w, c))
    (expected,) = fp4lab.analyze(x, "nvfp4")
    figures = jax.jit(lambda x: fj.analyze(x, "nvfp4"))(x)
    assert figures == {key: np.float32(expected[key]) for key in figures}

    sizes, experts = np.array([19, 0, 16]), normal(3, 24, 64)

    @jax.jit
    def ragged(x, experts, sizes):
        product = functools.partial(fj.ragged_dot, group_sizes=sizes, name="up", seed=7, step=2)
        y, backward = jax.vjp(lambda x, w: product(x, w.mT), x, experts)
        return y, *backward(c)

    y, dx, dw = ragged(x, experts, sizes)
    for g, rows in ((0, slice(0, 19)), (2, slice(19, 35))):
        expected = cpp_layer(x[rows], experts[g], c[rows], "te_nvfp4", 7, f"up[{g}]", 2)
        assert bits(y[rows], dx[rows], dw[g]) == expected
    assert not any(bits(y[35:], dx[35:], dw[1]))


def test_an_error_in_a_running_program_names_its_cause(normal):
    with pytest.raises(Exception, match="size is negative"):
        fj.ragged_dot(normal(16, 16), normal(2, 16, 16), np.array([-1, 4])).block_until_ready()


def test_several_devices_keep_their_shards_and_quantize_as_one_does():
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    line = [sys.executable, Path(__file__).with_name("jax_shards.py")]
    # OpenMP announces each team of threads that it makes.
    flags |= {"OMP_NUM_THREADS": "2", "OMP_DISPLAY_AFFINITY": "true", "OMP_AFFINITY_FORMAT": "TEAM"}
    done = subprocess.run(
        line, env=os.environ | flags, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == 0, done.stdout
    assert ["TEAM" in part for part in done.stdout.split("XLA is done")] == [False, True]


def test_an_observer_sees_the_steps_that_it_picks_and_changes_nothing(normal):
    x, w, dy, found = normal(32, 16), normal(16, 16), normal(32, 16), []

    class Observer:
        def sample(self, recipe, x, w, dy, step):
            return {"x": x[:16], "w": w, "dy": dy[step]}

        def receive(self, seen, sample):
            found.append(
                (seen.name, seen.recipe, seen.step, bits(*map(sample.get, ("x", "w", "dy"))))
            )

    step = jax.jit(lambda step: layer_passes(x, w, dy, name="up", step=step))
    with observing(Observer(), when=lambda step: step % 2 == 1):
        results = [bits(*step(number)) for number in range(4)]
    jax.effects_barrier()
    assert results == [bits(*step(number)) for number in range(4)]
    assert found == [("up", "te_nvfp4", number, bits(x[:16], w, dy[number])) for number in (1, 3)]


def test_each_expert_is_recorded_with_its_own_tokens(normal, tmp_path):
    x, w, dy = normal(48, 16), normal(3, 16, 8), normal(48, 8)
    product = functools.partial(fj.ragged_dot, group_sizes=np.array([32, 0, 9]), name="up")
    with fj.record(tmp_path / "r"):
        jax.jit(lambda x, w: jax.vjp(product, x, w)[1](dy))(x, w)
    tensors = fp4lab.load(tmp_path / "r")
    assert {name.partition(".")[0] for name in tensors} == {"up[0]", "up[2]"}
    parts = (tensors[f"up[2].{part}"] for part in ("x", "w", "dy"))
    assert bits(*parts) == bits(x[32:41], w[2].T, dy[32:41])
