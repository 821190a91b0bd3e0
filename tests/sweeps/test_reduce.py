import warnings

import numpy as np
import pytest

import costmodel
from costmodel import InputError
from costmodel.sweeps import selection
from costmodel.sweeps.sweep import reduce_sweep

BLOCKS = [7, 60, 10**6]
PLAIN = {"machine": "sip6", "collective": "all_reduce", "algorithm": "lrab", "over": ["sip"]}


def front(table, *columns):
    values = np.stack(columns, axis=1)
    beaten = [((values <= row).all(axis=1) & (values < row).any(axis=1)).any() for row in values]
    return table[~np.array(beaten)]


@pytest.mark.parametrize("block_size", BLOCKS)
@pytest.mark.parametrize(
    ("by", "columns", "ascending"),
    [
        ("time_s", ["time_s"], True),
        ("cost", ["cost"], True),
        ("max odd", ["odd"], False),
        (None, ["cost", "busbw_GBps"], [True, False]),
    ],
)
def test_top_rows_are_those_of_the_sorted_table(study, full, same, by, columns, ascending, block_size):
    ranked = (
        full[full.feasible].dropna(subset=columns).sort_values(columns, ascending=ascending, kind="stable")
    )
    same(reduce_sweep(study, top=13, by=by, block_size=block_size), ranked.head(13))


def test_infeasible_and_undefined_rows_never_win(study, full):
    assert set(full.reason.unique()) > {"", "the constraint cost <= 860 fails"}
    reduced = reduce_sweep(study, top=10**6, by="odd")
    assert sorted(reduced.index) == list(full.index[full.feasible & full.odd.notna()])


@pytest.mark.parametrize("block_size", BLOCKS)
def test_the_front_is_that_of_the_table(study, full, same, block_size):
    rows = full[full.feasible]
    expected = front(rows, rows.cost, -rows.busbw_GBps)
    expected = expected.sort_values(["cost", "busbw_GBps"], ascending=[True, False], kind="stable")
    assert expected.duplicated().any()
    same(reduce_sweep(study, pareto=True, block_size=block_size), expected)


@pytest.mark.parametrize("block_size", BLOCKS)
def test_where_then_pareto_then_top(study, full, same, block_size):
    rows = full[full.feasible & (full.buffer_kind == "hbm") & (full["size"] > 256)]
    expected = front(rows, rows.time_s, rows.cost, -rows["size"]).sort_values("lanes", kind="stable")
    options = {"where": ["buffer_kind == 'HBM'", "size > 256 B"], "pareto": "time_s,cost,max size"}
    same(reduce_sweep(study, **options, top=5, by="lanes", block_size=block_size), expected.head(5))


@pytest.mark.parametrize("block_size", BLOCKS)
def test_where_alone_keeps_the_order_and_infeasible_rows(study, full, same, block_size):
    reduced = reduce_sweep(study, where="not feasible or bottleneck == 'sip'", block_size=block_size)
    same(reduced, full[~full.feasible | (full.bottleneck == "sip")])


@pytest.mark.parametrize("by", ["time_s", "floor(time_s * 1e5)", "max size", "max size, time_s"])
def test_blocks_larger_than_the_sample_that_sets_the_bar(by):
    rng = np.random.default_rng(0)
    grid = PLAIN | {
        "sweep": {"sip.bandwidth": rng.uniform(1e9, 1e11, 300), "size": rng.integers(1, 10**5, 200)}
    }
    table = costmodel.sweep(grid)
    keys = {
        "time_s": [table.time_s],
        "floor(time_s * 1e5)": [np.floor(table.time_s * 1e5)],
        "max size": [-table["size"]],
        "max size, time_s": [table.time_s, -table["size"]],
    }[by]
    assert list(reduce_sweep(grid, top=50, by=by, block_size=35_000).index) == list(np.lexsort(keys)[:50])


def test_a_study_with_columns_is_ranked_by_what_it_hides_or_shows(study, full, same):
    shown = study | {"columns": {"lanes": "lanes", "Latency_ns": "time_s * 1e9"}}
    expected = costmodel.sweep(shown).loc[full.sort_values("time_s", kind="stable").index[:4]]
    same(reduce_sweep(shown, top=4, by="time_s"), expected)
    same(reduce_sweep(shown, top=4, by="latency_ns"), expected)


def test_a_breakdown_has_the_whole_tables_columns(study, same):
    reduced = reduce_sweep(study, top=3, breakdown=True)
    same(reduced, costmodel.sweep(study, breakdown=True).loc[reduced.index])


def test_a_study_of_one_point(same):
    same(reduce_sweep(PLAIN | {"size": 64}, top=5), costmodel.sweep(PLAIN | {"size": 64}))


def test_no_rows_is_an_empty_table_and_a_warning(study, full, same):
    with pytest.warns(UserWarning, match="no row is feasible and meets the condition"):
        same(reduce_sweep(study, top=3, where="size < 0"), full.iloc[:0])


@pytest.mark.parametrize(
    ("sizes", "wording"), [(5, "changes no result"), (3000, "in a sample of 2,048 pairs")]
)
def test_an_idle_axis_draws_a_warning_that_claims_no_more_than_was_seen(sizes, wording):
    grid = PLAIN | {"sweep": {"sram.latency": [1e-9, 2e-9], "size": range(2, 2 + 2 * sizes, 2)}}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        reduce_sweep(grid, top=1)
    (message,) = (str(warning.message) for warning in caught)
    assert "axis sram.latency" in message and wording in message


def test_skipped_algorithms_are_named():
    with pytest.warns(UserWarning, match=r"auto skipped .*ring"):
        reduce_sweep(PLAIN | {"algorithm": "auto", "max_messages": 12, "size": 64}, top=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "--top is 0"),
        ({"by": "cost"}, "--by orders the rows"),
        ({"where": "cots < 3"}, 'Did you mean "cost"'),
        ({"where": "cost + 1"}, "not a condition"),
        ({"where": "reason"}, "not a condition"),
        ({"where": "time_s < 1 MiB"}, "mixes a time with a size"),
        ({"pareto": True, "overrides": {"objectives": None}}, "--pareto needs objectives"),
    ],
)
def test_mistakes_are_named(study, options, message):
    with pytest.raises(InputError, match=message):
        reduce_sweep(study, **options)


def test_too_many_chosen_rows_are_refused(study, monkeypatch):
    monkeypatch.setattr(selection, "MAX_TABLE_ROWS", 20)
    with pytest.raises(InputError, match=r"more than 20 rows are chosen.*FOLDER"):
        reduce_sweep(study, where="feasible", block_size=60)
