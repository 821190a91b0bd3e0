"""`to_jax` and `to_torch`, against `evaluate` and `gradient`. Each needs its framework to be installed."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from costmodel import InputError

SIZES = np.array([2.0**12, 2.0**16, 2.0**20])
SHARES = np.array([[0.2], [0.7]])


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        yield jax


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def weighted_slopes(model):
    """The gradient of the sum of squared times, over the grid of SIZES and SHARES."""
    point = {"size": SIZES, "share": SHARES}
    twice, slopes = 2 * model.evaluate(point), model.gradient(point)
    return (twice * slopes["size"]).sum(axis=0), (twice * slopes["share"]).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("jit", [False, True])
def test_jax_grad_is_the_models_gradient(jax, budget, jit):
    time = budget.to_jax()
    grad = jax.grad(lambda point: (time(point) ** 2).sum())
    slopes = (jax.jit(grad) if jit else grad)({"size": SIZES, "share": SHARES})
    by_size, by_share = weighted_slopes(budget)
    assert_allclose(slopes["size"], by_size, rtol=1e-12)
    assert_allclose(slopes["share"], by_share, rtol=1e-12)


def test_jax_vmap_nests_and_leaves_other_settings_unbatched(jax, budget):
    time, others = budget.to_jax(), {"sip.latency": "1 us", "size": SIZES}
    mapped = jax.vmap(jax.jacfwd(lambda share: time({"share": share, **others})))
    expected = budget.gradient({"share": SHARES, **others})["share"]
    assert_allclose(jax.jit(mapped)(SHARES[:, 0]), expected, rtol=1e-12)

    by_size = jax.vmap(lambda share, size: time({"share": share, "size": size}), (None, 0))
    grid = jax.vmap(by_size, (0, None))(SHARES[:, 0], SIZES)
    assert (np.asarray(grid) == budget.evaluate({"share": SHARES, "size": SIZES})).all()


def test_jax_works_in_its_default_precision_and_with_integers(jax, ring):
    with jax.enable_x64(False):
        time, size = ring.to_jax(), jax.numpy.array(4096)
        value, slope = jax.jit(jax.value_and_grad(lambda b, s: time({"link.bandwidth": b, "size": s})))(
            1e9, size
        )
    assert value.dtype == np.float32
    assert_allclose([value, slope], [6 * (1e-6 + 1024 / 1e9), -6 * 1024 / 1e18], rtol=1e-6)


def test_jax_differentiates_another_result(jax, step):
    rate = step.defaults["compute_rate"]
    slope = jax.grad(step.to_jax("mfu"))({"compute_rate": rate})["compute_rate"]
    assert_allclose(slope, step.gradient({"compute_rate": rate}, "mfu")["compute_rate"], rtol=1e-12)
    assert slope < 0


def test_jax_lets_a_loss_leave_out_infeasible_points(jax, small_memory):
    def loss(bandwidth):
        times = small_memory.to_jax()({"link.bandwidth": bandwidth, "size": np.array([4096, 2**30])})
        return jax.numpy.where(jax.numpy.isfinite(times), times, 0).sum()

    assert small_memory.evaluate({"size": 2**30}) == np.inf
    expected = small_memory.gradient({"link.bandwidth": 1e9, "size": 4096})["link.bandwidth"]
    assert_allclose(jax.grad(loss)(1e9), expected, rtol=1e-12)


def test_jax_refuses_mistakes_in_words(jax, ring):
    time = ring.to_jax()
    with pytest.raises(InputError, match=r'Did you mean "link\.bandwidth"'):
        jax.jit(time)({"link.bandwith": 1e9})
    with pytest.raises(InputError, match="must be above zero"):
        jax.grad(time)({"link.bandwidth": -1.0})
    with pytest.raises(InputError, match="only first derivatives"):
        jax.hessian(time)({"link.bandwidth": 1e9})
    with pytest.raises(InputError, match=r"model\.to_jax"):
        jax.grad(ring.evaluate)({"link.bandwidth": 1e9})


def test_torch_autograd_is_the_models_gradient(torch, budget):
    size, share = (torch.tensor(values, requires_grad=True) for values in (SIZES, SHARES))
    times = budget.to_torch()({"size": size, "share": share})
    assert (times.detach().numpy() == budget.evaluate({"size": SIZES, "share": SHARES})).all()
    (times**2).sum().backward()
    by_size, by_share = weighted_slopes(budget)
    assert_allclose(size.grad, by_size, rtol=1e-12)
    assert_allclose(share.grad, by_share, rtol=1e-12)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's forward mode uses its own old API.
@pytest.mark.parametrize("mode", ["jacrev", "jacfwd"])
def test_torch_transforms(torch, budget, mode):
    time, others = budget.to_torch(), {"sip.latency": "1 us", "size": SIZES}
    jacobian = getattr(torch.func, mode)(lambda share: time({"share": share, **others}))
    expected = budget.gradient({"share": SHARES, **others})["share"]
    assert_allclose(torch.vmap(jacobian)(torch.tensor(SHARES[:, 0])), expected, rtol=1e-12)


def test_torch_keeps_single_precision(torch, ring):
    bandwidth = torch.tensor(1e9, requires_grad=True)
    time = ring.to_torch()({"link.bandwidth": bandwidth, "size": torch.tensor(4096)})
    time.backward()
    assert time.dtype == torch.float32
    assert_allclose([time.item(), bandwidth.grad], [6 * (1e-6 + 1024 / 1e9), -6 * 1024 / 1e18], rtol=1e-6)


def test_torch_refuses_mistakes_in_words(torch, ring):
    time, bandwidth = ring.to_torch(), torch.tensor(1e9, requires_grad=True)
    with pytest.raises(InputError, match="must be above zero"):
        time({"link.bandwidth": -bandwidth})
    with pytest.raises(InputError, match="broadcast"):
        time({"link.bandwidth": torch.ones(2), "size": torch.ones(3)})
    with pytest.raises(InputError, match="only first derivatives"):
        torch.autograd.functional.hessian(lambda b: time({"link.bandwidth": b}), bandwidth)
    with pytest.raises(InputError, match=r"model\.to_torch"):
        ring.evaluate({"link.bandwidth": bandwidth})
    with pytest.raises(InputError, match=r"torch\.stack"):
        time({"link.bandwidth": [bandwidth, 2 * bandwidth]})


@pytest.mark.parametrize("package", ["jax", "torch"])
def test_a_missing_framework_is_named(ring, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=f"pip install {package}"):
        getattr(ring, f"to_{package}")()


def test_every_result_of_a_step_has_the_slope_of_its_values(step):
    setting, value = "compute.matmul_efficiency", 0.6
    assert {"mfu", "tokens_per_s", "bubble_s", "exposed_s"} <= set(step.results)
    for result in step.results:
        below, above = step.evaluate({setting: value + np.array([-1e-4, 1e-4])}, result)
        slope = step.gradient({setting: value}, result)[setting]
        assert_allclose(slope, (above - below) / 2e-4, rtol=1e-3, atol=1e-7, err_msg=result)


def test_a_model_can_be_pickled_after_it_has_differentiated_a_formula(ring):
    slopes = ring.gradient({"link.bandwidth": 1e9}, "algbw_GBps")
    assert_allclose(slopes["link.bandwidth"], 4096 / 1e9 / 12.144e-6**2 * 6 * 1024 / 1e18)
    assert pickle.loads(pickle.dumps(ring)).gradient({"link.bandwidth": 1e9}, "algbw_GBps") == slopes
