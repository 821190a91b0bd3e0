import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest

import costmodel
import validation
from costmodel.explanation import explain, point
from costmodel.explanation.reporting import overview, report
from costmodel.explanation.reporting.thinning import thinned_entries
from costmodel.inputs.expressions import number
from costmodel.inputs.yaml_files import parse_yaml
from costmodel.studies import load_study

RING = {"name": "gpu", "topology": "full", "shape": 8, "bandwidth": "100 GB/s", "latency": "1 us"}
STUDY = {"machine": {"levels": [RING]}, "collective": "all_reduce"}
ONE = STUDY | {"algorithm": "ring", "size": "8 MB"}
MARKUP = '"><script>alert(1)</script><img src=x>{{ 7 * 7 }}'


class Page(HTMLParser):
    """The tags, their attributes, and the text and table rows under each heading's id."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text, self.rows = set(), [], {"": ""}, {}
        self.section, self.in_cell, self.in_script = "", False, False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        self.in_cell, self.in_script = tag in ("td", "th"), tag == "script"
        if tag == "h2":
            self.section = dict(attributes)["id"]
            self.text[self.section] = ""
        if tag == "tr":
            self.rows.setdefault(self.section, []).append([])

    def handle_endtag(self, tag):
        self.in_cell = self.in_script = False

    def handle_data(self, data):
        if self.in_script:
            return
        self.text[self.section] += data
        if self.in_cell:
            self.rows[self.section][-1].append(data)


def test_the_best_design_for_each_size():
    sweep = {"algorithm": ["ring", "recursive_doubling"], "size": ["16 B", "1 GiB"]}
    study = STUDY | {"sweep": sweep, "uncertain": {"gpu.latency": "30%", "samples": 16}}
    page = Page(report(study, agreement=validation.validate(study)))
    assert [row[:2] for row in page.rows["best"][1:]] == [["recursive_doubling", "16 B"], ["ring", "1 GiB"]]
    assert page.text["why"].count("Lower bounds") == 2
    assert "within its bounds, with 4 of 4 points" in page.text["agreement"]
    assert ["gpu.latency"] in [row[:1] for row in page.rows["uncertainty"]]
    assert parse_yaml(page.text["study"].removeprefix("The study"), "page") == {"format": 2, **study}


def test_objectives_are_searched_between_the_points():
    # The time is 14 us + 14 MB / bandwidth, so the product below is least at 1 TB/s.
    study = ONE | {
        "sweep": {"gpu.bandwidth": {"from": "10 GB/s", "to": "7 TB/s"}},
        "metrics": {"waste": "time_s * (1 + gpu.bandwidth / (1 TB/s))"},
        "objectives": ["waste"],
        "columns": ["waste"],
    }
    page = Page(report(study))
    assert "least waste" in page.text["best"] and "takes 28 us" in page.text["why"]


def test_a_large_grid_is_sampled_for_the_plot_but_searched_whole(monkeypatch):
    monkeypatch.setattr(overview, "MOST_PLOTTED", 10)
    page = Page(report(ONE, {"gpu.latency": {"from": "1 ms", "to": "1 us", "points": 1000}}))
    assert "The plot has 10 of them" in page.text[""] and page.rows["best"][1][0] == "1 us"


@pytest.mark.parametrize("more", [{}, {"objectives": ["time_s"]}])
def test_nothing_feasible(more):
    page = Page(report(ONE | {"constraints": ["n_ranks < 4"]} | more))
    assert "No design is feasible" in page.text["best"] and "n_ranks is 8" in page.text["why"]
    assert "not checked" in page.text["agreement"]


def test_a_failed_check_is_shown():
    def slow(job):
        return validation.EventEngine(
            replace(job, definitions=job.definitions | {"gpu.latency": number(1e-3)})
        )

    page = Page(report(ONE, agreement=validation.validate(ONE, model=slow)))
    assert "The check failed" in page.text["agreement"] and page.rows["agreement"][-1][3] == "154 us"


def test_markup_stays_text_and_nothing_is_loaded():
    study = ONE | {"name": MARKUP, "description": MARKUP, "machine": {"name": MARKUP, "levels": [RING]}}
    study["sweep"] = {
        "link": [{"vendor": MARKUP, "gpu.latency": "1 us"}, {"vendor": "b", "gpu.latency": "2 us"}]
    }
    html = report(study | {"metrics": {MARKUP: "2 * time_s"}})
    page = Page(html)
    assert "<script>alert" not in html and "img" in page.tags
    assert all(MARKUP in page.text[section] for section in ("", "best", "why"))
    assert all(
        value.startswith(("data:image/png", "#")) for key, value in page.attributes if key in ("src", "href")
    )


def test_a_grid_that_is_slow_to_correct_is_only_sampled(monkeypatch):
    monkeypatch.setattr(point, "_CORRECTED_WORK", 1)
    study = ONE | {"gpu.topology": "ring", "algorithm": "double_binary_tree", "chunks": 2}
    study["sweep"] = {"gpu.latency": {"from": "2 us", "to": "1 us", "points": 100}}
    assert "The fastest of the 64 points" in Page(report(study)).text["best"]
    assert "too large to search" in explain(study).notes[0]


def test_one_point_needs_no_script():
    assert "script" not in Page(report(ONE)).tags


def test_numbers_are_thinned_before_categories():
    sweep = {"algorithm": ["ring", "direct", "halving_doubling", "recursive_doubling", "binomial_tree"]}
    sweep |= {"size": {"from": "1 MB", "to": "9 MB", "step": "1 MB"}, "gpu.latency": ["1 us", "2 us"]}
    study = load_study(STUDY | {"sweep": sweep})

    def kept(most):
        return [entries.tolist() for entries in thinned_entries(study, most)]

    assert kept(90) == [[0, 1, 2, 3, 4], list(range(9)), [0, 1]]
    assert kept(50) == [[0, 1, 2, 3, 4], [0, 2, 4, 6, 8], [0, 1]]
    assert kept(18) == [[0, 2, 4], [0, 4, 8], [0, 1]]
    assert kept(1) == [[0], [0], [0]]


def test_a_million_points_with_many_columns_fit_ten_megabytes():
    sweep = {
        "size": {"from": "1 kB", "to": "1 GB", "points": 100, "scale": "log"},
        "gpu.bandwidth": {"from": "10 GB/s", "to": "1 TB/s", "points": 100},
        "gpu.latency": {"from": "0.1 us", "to": "9 us", "points": 100},
    }
    metrics = {f"power_{k}": f"busbw_GBps ** {1 + k / 7}" for k in range(1, 6)}  # They do not compress.
    html = report(STUDY | {"algorithm": "ring", "sweep": sweep, "metrics": metrics})
    assert 7e6 < len(html.encode()) < 10e6
    thinning = Page(html).text["explore"]
    assert "thinned from 1,000,000 points" in thinning and "of the 100 values of gpu.latency" in thinning


def test_a_mistake_in_the_study_is_refused():
    with pytest.raises(costmodel.InputError, match="plot"):
        report(ONE, {"size": [1, 2], "plot": {"x": "sise"}})


def test_the_command(cli, tmp_path):
    (tmp_path / "s.yaml").write_text(json.dumps(ONE))
    done = cli("report", "s.yaml", "--set", "size=16MB")
    assert done.returncode == 0, done.stderr
    page = Page((tmp_path / "report.html").read_text())
    assert "takes 294 us" in page.text["why"] and "1 of 1 point" in page.text["agreement"]
    assert cli("report", "s.yaml", "-o", "s.yaml").returncode == 2
