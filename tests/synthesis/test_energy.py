import numpy as np
import pytest
from hypothesis import assume, given

import costmodel
from costmodel.inputs import units
from costmodel.search import plot_designs
from validation import simulate
from validation.strategies import studies

LEVEL = {
    "name": "net",
    "topology": "line",
    "shape": 4,
    "bandwidth": "50 GB/s",
    "latency": 0,
    "energy": "5 pJ/bit",
}
MACHINE = {
    "levels": [LEVEL],
    "memories": {"sram": {"bandwidth": "500 GB/s", "energy": "2 pJ/B"}},
    "home": "sram",
    "reduce_energy": "1 pJ/B",
    "idle_power": "3 W",
}
STUDY = {"machine": MACHINE, "collective": "all_reduce", "algorithm": "ring", "size": "4 MB"}
PROGRAM = {
    "machine": MACHINE | {"compute_rate": "1 TFLOP/s", "compute_energy": "0.5 pJ/op", "home": None},
    "tensors": {name: {"shape": [64, 64], "placement": "replicate"} for name in "abc"},
    "program": [
        {"repeat": 3, "steps": [{"launch": "gemm", "inputs": ["a", "b"], "output": "c"}, {"all_reduce": "c"}]}
    ],
    "algorithm": "ring",
}


@pytest.mark.parametrize("price", [costmodel.sweep, simulate])
def test_a_ring_on_a_line_by_hand(price):
    row = price(
        STUDY | {"metrics": {"crossed": "net.bytes", "watts": "energy_J / time_s"}}, breakdown=True
    ).iloc[0]
    # Six rounds of 1 MB pieces: three cross one link, and the way back crosses three.
    assert row.crossed == 6 * (3 + 3) * 1e6
    parts = {
        "net": 36e6 * 40e-12,
        # A slot for each message, and each rank's load and store.
        "sram": (24 * 2 + 4 * 2 * 4) * 1e6 * 2e-12,
        "reduce": 12e6 * 1e-12,
        "idle": 4 * 3 * row.time_s,
    }
    assert {part: row[f"energy_J.{part}"] for part in parts} == pytest.approx(parts)
    assert row.energy_J == pytest.approx(sum(parts.values())) and row.watts == row.energy_J / row.time_s


def test_a_program_counts_its_operations_and_has_a_bound():
    study = PROGRAM | {
        "columns": ["time_s", "bound_s", "compute.operations", "energy_J.compute", "net.bytes"]
    }
    model, event = costmodel.sweep(study).iloc[0], simulate(study).iloc[0]
    assert model["energy_J.compute"] == pytest.approx(3 * 4 * 2 * 64**3 * 0.5e-12)
    assert model.tolist() == pytest.approx(event.tolist())
    # Three times over: a GEMM, and then the result must enter a rank by its two links.
    assert 3 * (2 * 64**3 / 1e12 + 8192 / 100e9) <= model.bound_s * (1 + 1e-9) <= event.time_s


@given(studies())
def test_both_engines_count_the_same_bytes(study):
    machine = study["machine"]
    owners = [*(level["name"] for level in machine["levels"]), *machine.get("memories", ()), "reduce"]
    study |= {"columns": [f"{owner}.bytes" for owner in owners]}
    counted = simulate(study).iloc[0].tolist()
    assume(not np.isnan(counted[0]))
    assert costmodel.sweep(study, {"max_messages": 10**6}).iloc[0].tolist() == pytest.approx(
        counted, rel=1e-12
    )


def test_the_gradient_meets_differences_and_the_breakdown_sums():
    settings = {
        "net.energy": "1 pJ/bit * net.bandwidth / 10 GB/s",
        "collective": "all_reduce",
        "algorithm": "ring",
    }
    model = costmodel.compile(MACHINE, settings)
    point = {"size": np.array([4e6, 8e8]), "net.bandwidth": 30e9, "idle_power": 2.0}
    energy = model.evaluate(point, of="energy_J")
    assert sum(model.breakdown(point, of="energy_J").values()) == pytest.approx(energy)
    for name, slope in model.gradient(point, of="energy_J").items():
        up, down = (model.evaluate(point | {name: point[name] * f}, of="energy_J") for f in (1.001, 0.999))
        assert slope == pytest.approx((up - down) / (0.002 * point[name]), rel=1e-4)


def test_optimize_follows_energy_and_the_parts_of_the_time():
    study = STUDY | {"net.energy": "1 pJ/bit * net.bandwidth / 10 GB/s", "objectives": "energy_J"}
    study |= {"sweep": {"net.bandwidth": {"from": "1 GB/s", "to": "1 TB/s"}}}
    # 36 MB at 8e-22 J s/B^2 times the bandwidth, against 12 W for the time that 6 MB take.
    assert costmodel.optimize(study)["net.bandwidth"][0] == pytest.approx(
        (12 * 6e6 / 36e6 / 8e-22) ** 0.5, 1e-3
    )
    slopes = costmodel.Problem(study | {"objectives": "time_s.net.bandwidth"}).gradient(
        {"net.bandwidth": 1e10}
    )
    assert slopes["net.bandwidth"] == pytest.approx(-6e6 / 1e20, rel=1e-4)


def test_the_shipped_front_is_one_line():
    table = costmodel.optimize("time-and-energy")
    ordered = table.sort_values("time_s")
    assert len(table) > 4 and ordered.energy_J.is_monotonic_decreasing
    (axes,) = plot_designs(table, "time-and-energy").axes
    (line,) = [line for line in axes.lines if line.get_linestyle() == "-"]
    assert sorted(line.get_ydata()) == ordered.time_s.tolist()
    assert not axes.get_legend() or len(axes.get_legend().get_texts()) <= 3


@pytest.mark.parametrize(
    "text, value, dimension",
    [
        ("5 pJ/bit", 40e-12, units.ENERGY_A_BYTE),
        ("5pJ/b", 40e-12, units.ENERGY_A_BYTE),
        ("5 PJ / Byte", 5e-12, units.ENERGY_A_BYTE),
        ("0.5 pJ/FLOP", 5e-13, units.ENERGY),
        ("2 µJ", 2e-6, units.ENERGY),
        ("3 mW", 3e-3, units.POWER),
        ("3 MW", 3e6, units.POWER),
        ("4 mm²", 4, units.AREA),
        ("1 cm2", 100, units.AREA),
    ],
)
def test_units(text, value, dimension):
    assert units.read_quantity(text, dimension, "x") == value
    assert units.read_quantity(units.exact_text(value, dimension), dimension, "x") == value


@pytest.mark.parametrize(
    "change, message",
    [
        ({"net.energy": "5 pJ"}, "not an energy for each bit or byte"),
        ({"net.energy": "5 pj/b"}, "may be for a bit or a byte"),
        ({"net.energy": "-1 pJ/bit"}, "zero or more"),
        ({"size": "4 mm2"}, "not a size"),
        ({"metrics": {"x": "energy_J + 3 W"}}, "mixes an energy with a power"),
        ({"constraints": ["0.2 W/mm2 * 100 mm2 < 1 J"]}, "mixes a power with an energy"),
        ({"machine": "wafer", "metrics": {"x": "energy_J"}}, "no parameter for energy"),
    ],
)
def test_mistakes(change, message):
    with pytest.raises(costmodel.InputError, match=message):
        costmodel.sweep(STUDY | change)


def test_a_study_keeps_its_own_names_and_a_table_without_energy_parameters_has_no_energy():
    plain = {"machine": "wafer", "collective": "broadcast", "algorithm": "chain", "ranks": 2, "size": 8}
    assert "energy_J" not in costmodel.sweep(plain)
    table = costmodel.sweep(plain | {"let": {"idle_power": 3}, "metrics": {"energy_J": "idle_power * 2"}})
    assert table.energy_J.tolist() == [6]
