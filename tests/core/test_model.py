import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import costmodel
from costmodel import InputError
from costmodel.model import results

LRAB = {"collective": "all_reduce", "algorithm": "lrab", "over": ["cube", "sip"]}


@pytest.fixture(scope="module")
def model():
    return costmodel.compile("sip6", **LRAB)


def by_hand(size, sip_bandwidth=128e9):
    """Load, 4 cube hops in, 3 SIP hops, 4 cube hops out, store; a slot write and read for each hop.

    On each of its two axes the root also reads and adds what comes from its upper side: 9 additions in all.
    """
    latency = 2 * 6e-9 + 8 * 70e-9 + 3 * 353.7e-9
    return latency + size * (2 / 256e9 + 8 / 128e9 + 3 / sip_bandwidth + 24 / 512e9 + 9 / 512e9)


def test_arrays_broadcast(model):
    sizes, bandwidths = 2.0 * np.arange(1, 1200), np.linspace(32e9, 512e9, 7)
    found = model.evaluate({"size": sizes[None, :], "sip.bandwidth": bandwidths[:, None]})
    np.testing.assert_allclose(found, by_hand(sizes[None, :], bandwidths[:, None]), rtol=1e-13)


def test_one_point_in_any_spelling(model):
    expected = pytest.approx(by_hand(4096, 50e9))
    assert model.evaluate({"size": 4096, "sip.bandwidth": 50e9}) == expected
    assert model.evaluate({"N_ELEM": np.int32(2048), "sip.bandwidth": "400 Gb/s"}) == expected
    assert model.evaluate({"size": 4095, "sip.bandwidth": [50e9]})[0] == expected  # Whole elements.
    assert model.evaluate({"size": np.zeros((3, 0))}).shape == (3, 0)


@pytest.mark.parametrize("given", [{"size": 10}, {"n_elem": 10}])
def test_size_and_n_elem_stand_for_each_other(given):
    model = costmodel.compile(machine="sip6", **LRAB, **given, dtype="fp32")
    assert model.evaluate({"n_elem": 1024}) == model.evaluate({"size": 4096}) == pytest.approx(by_hand(4096))
    assert model.gradient({"n_elem": 1024})["n_elem"] == 4 * model.gradient({"size": 4096})["size"] > 0


def test_defaults_are_the_present_point(model):
    assert model.defaults["sip.latency"] == 353.7e-9
    assert model.evaluate(model.defaults) == model.evaluate() == pytest.approx(by_hand(2**20))


def test_slot_bandwidth_follows_bandwidth_until_it_is_given(model):
    slower = by_hand(2**20) + 2**20 * 24 / 512e9
    assert model.evaluate({"tcm.bandwidth": 256e9}) == pytest.approx(slower)
    assert model.evaluate({"tcm.bandwidth": 1e9, "tcm.slot_bandwidth": 256e9}) == pytest.approx(slower)


def test_slots_that_do_not_fit(model):
    # A package's root has four channels from its neighbours, and 2 + 1 messages from other packages.
    most = 12 * 2**20 // 7 // 2 * 2
    times = model.evaluate({"size": [most, most + 2]})
    assert np.isfinite(times).tolist() == [True, False]
    assert np.isnan(model.gradient({"size": [most, most + 2]})["size"]).tolist() == [False, True]
    assert np.isfinite(model.evaluate({"size": most + 2, "tcm.reserved": 0}))


def test_an_algorithm_that_does_not_apply_is_infeasible_everywhere():
    model = costmodel.compile("sip6", collective="all_gather", algorithm="lrab")
    assert model.evaluate({"size": [1, 2]}).tolist() == [np.inf, np.inf]
    assert model.reason == "lrab does not do all_gather"
    with pytest.raises(InputError, match="size is -1"):
        model.evaluate({"size": -1})


@pytest.mark.parametrize(
    ("point", "cause"),
    [
        ({"sip.bandwidth": [1e9, 0]}, "sip.bandwidth is 0 B/s. A bandwidth must be above zero"),
        ({"sip.bandwidth": -5}, "must be above zero"),
        ({"pe.bandwidth": [0.0]}, "pe.bandwidth is 0"),
        ({"size": np.r_[np.ones(10**6), np.nan]}, "size is NaN"),
        ({"cube.latency": np.inf}, "cube.latency is inf"),
        ({"cube.latency": [[-1e-9]]}, "zero or more"),
        ({"sip.shape": [4]}, "changes the schedule"),
        ({"chunks": 2}, "changes the schedule"),
        ({"sips.bandwidth": 1}, 'Did you mean "sip.bandwidth"'),
        ({"size": [1, 2], "sip.latency": [1, 2, 3]}, "do not broadcast"),
        ({"size": 1, "n_elem": 1}, "both given"),
        ({"size": [1, [2]]}, "ragged"),
        ({"size": [True]}, "size is true"),
        ({"size": None}, "size is empty"),
        ({"size": [1 + 2j]}, "Write a size"),
        ({"size": np.ones((10**5, 1)), "sip.latency": np.ones(10**5)}, "in parts"),
        ([1, 2], "a point is a mapping"),
    ],
)
def test_bad_points_are_refused(model, point, cause):
    for method in (model.evaluate, model.gradient):
        with pytest.raises(InputError, match=cause):
            method(point)


def test_variables_reach_the_settings_that_use_them():
    settings = {"sip.bandwidth": "lanes * rate", "let": {"lanes": 8, "rate": "4 GB/s"}, "size": 4096}
    model = costmodel.compile("sip6", settings, **LRAB)
    assert model.evaluate({"lanes": 16}) == pytest.approx(by_hand(4096, 64e9))
    assert model.gradient({"lanes": 16})["lanes"] == pytest.approx(-3 * 4096 / 4e9 / 16**2)
    with pytest.raises(InputError, match=r"sip\.bandwidth is 0"):
        model.evaluate({"lanes": [1, 0]})


@pytest.mark.parametrize(
    "settings",
    [
        LRAB,
        {**LRAB, "chunks": 8, "buffer_kind": "hbm"},
        {"collective": "all_reduce", "algorithm": "ring", "over": ["cube"], "chunks": 2, "cube.ramp": 1e-7},
        {"collective": "all_reduce", "algorithm": "double_binary_tree", "over": ["cube"], "chunks": 4},
        {
            "collective": "all_to_all",
            "algorithm": "direct",
            "over": ["sip"],
            "tcm.shared": True,
            "late": {128: 1e-6},
        },
        {"collective": "all_gather", "over": ["sip"]},
    ],
)
def test_gradients_match_finite_differences(settings):
    model, rng = costmodel.compile("sip6", settings), np.random.default_rng(3)
    pieces = 2 * 16 * 6 * 8 * 3  # A whole number of elements in every piece of every case.
    moving = {
        k: v for k, v in model.defaults.items() if 0 < v < np.inf and not k.endswith(("capacity", "reserved"))
    }
    point = {key: value * rng.uniform(0.5, 2, 20) for key, value in moving.items()}
    point["size"] = pieces * rng.integers(150, 300, 20).astype(float)
    gradient, time = model.gradient(point), model.evaluate(point)
    for key, values in point.items():
        step = pieces if key == "size" else values * 1e-6
        up, down = ((model.evaluate(point | {key: values + s}) - time) / s for s in (step, -step))
        slack = 1e-6 * time / values
        smooth = abs(up - down) <= 5e-3 * abs(up) + slack
        assert smooth.mean() > 0.7
        assert (abs(gradient[key] - (up + down) / 2) <= abs(up - down) + slack)[smooth].all(), key


def test_a_breakdown_adds_up():
    model = costmodel.compile("sip6", collective="all_reduce", over=["cube"], chunks=2)
    point = {"size": np.geomspace(10, 1e6, 12)}
    np.testing.assert_allclose(sum(model.breakdown(point).values()), model.evaluate(point), rtol=1e-12)


def _times(model):
    return model.evaluate({"size": np.linspace(1, 1e6, 300_000)})


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("settings", [LRAB, {"collective": "all_reduce", "over": ["sip"]}])
def test_threads_forks_and_pickles_agree(settings):
    model = costmodel.compile("sip6", settings)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(_times, [model] * 4))
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(_times(model)))
    child.start()
    assert ours.poll(120)
    found += [ours.recv(), _times(pickle.loads(pickle.dumps(model)))]
    child.join()
    for times in found:
        np.testing.assert_array_equal(times, _times(costmodel.compile("sip6", settings)))


def test_a_large_race_is_run_in_slices(monkeypatch):
    model = costmodel.compile("nvlink8", collective="broadcast", ranks=4)
    point = {"size": np.geomspace(1, 1e9, 7)[:, None], "gpu.latency": np.geomspace(1e-8, 1e-5, 5)}
    whole = model.evaluate(point)
    monkeypatch.setattr(results, "_RACED_AT_ONCE", 3)
    np.testing.assert_array_equal(model.evaluate(point), whole)


def test_a_call_that_would_not_fit_in_memory_is_refused():
    model = costmodel.compile("nvlink8", collective="all_reduce", algorithm="ring")
    for call, side in ((model.evaluate, 2**15), (model.gradient, 2**15 - 1), (model.breakdown, 2**13)):
        with pytest.raises(InputError, match="in parts"):
            call({"size": np.ones((side + 1, 1)), "gpu.latency": np.ones(side)})
