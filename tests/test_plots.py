"""The plots show the numbers that they claim to, and the report holds them safely."""

import base64
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import gmcjax as gx
from gmcjax import plots
from gmcjax.inference.results import Draws, Result
from gmcjax.report import write_report
from tests.tables.samples import quick_fit, survey

MARKUP, DOLLARS = "<script>alert(1)</script>", r"$\oops$ 収入"
TABLE = survey(gaps=0.25).rename(columns={"income": DOLLARS}).replace("Rome", MARKUP)
TABLE[MARKUP] = pd.Timestamp("2024-01-01") + pd.to_timedelta(TABLE.pop("age"), "D")


@pytest.fixture(scope="module")
def fit():
    return quick_fit(TABLE)


@pytest.fixture(scope="module")
def rowless(fit, tmp_path_factory):
    fit.save(path := tmp_path_factory.mktemp("fit") / "fit.nc")
    return gx.load(path)


def test_gaps_counts_each_pattern():
    table = pd.DataFrame({"a": [1, None, None, 4, 5, 6], "b": [1, None, None, None, 5, 6]})
    shares, _, grid, sizes = plots.gaps(table).axes
    assert [bar.get_height() for bar in shares.patches] == [2 / 6, 3 / 6]
    assert grid.collections[0].get_array().tolist() == [[0, 0], [1, 1], [0, 1]]
    assert [bar.get_width() for bar in sizes.patches] == [3, 2, 1]


@pytest.mark.parametrize("name", [DOLLARS, "town"])
def test_imputed_shows_the_observed_cells_and_each_imputations_fills(fit, name):
    [ax] = plots.imputed(fit, name, m=2, seed=3).axes
    gaps = TABLE[name].isna()
    samples = [TABLE[name][~gaps], *(table[name][gaps] for table in fit.impute(m=2, seed=3))]
    for stairs, cells in zip(ax.patches, samples, strict=True):
        shares, edges, _ = stairs.get_data()
        numbers = cells.map({MARKUP: 0, "Oslo": 1, "Zürich": 2}) if name == "town" else cells
        np.testing.assert_allclose(shares * len(cells), np.histogram(numbers, edges)[0])
        assert shares.sum() == pytest.approx(1)


def test_imputed_shows_censored_cells_where_they_were_drawn():
    fit = quick_fit(survey(gaps=0), {"income": {"censored": {"above": 30}}})
    shares, edges, _ = plots.imputed(fit, m=1).axes[0].patches[1].get_data()
    assert shares[edges[1:] > 30].sum() == pytest.approx(1)


def test_margin_sets_the_posterior_beside_the_ecdf(rowless):
    median, observed = plots.margin(rowless, DOLLARS).axes[0].lines
    cells = TABLE[DOLLARS].dropna().to_numpy()
    ecdf = (cells[:, None] <= observed.get_xdata()).mean(0)
    # A value seen once shares its mass with the space on either side.
    np.testing.assert_allclose(observed.get_ydata(), ecdf, atol=0.5 / len(cells))
    np.testing.assert_allclose(median.get_ydata(), np.median(rowless.margin(DOLLARS).draws, axis=0))


def test_pairs_mirrors_real_and_simulated_rows(fit):
    _, above, below, _ = plots.pairs(fit, [DOLLARS, MARKUP], seed=1).axes
    for ax, table in [(below, TABLE), (above, fit.simulate(len(TABLE), seed=1))]:
        shown = ax.collections[0].get_offsets()[:, 0].compressed()
        assert sorted(shown) == sorted(table[[DOLLARS, MARKUP]].dropna()[DOLLARS])
    assert (above.get_xlim(), above.get_ylim()) == (below.get_xlim(), below.get_ylim())


def test_an_axis_of_dates_is_marked_with_the_dates_at_its_ticks(fit):
    [ax] = plots.margin(fit, MARKUP).axes
    dates = [pd.Timestamp(label.get_text()) for label in ax.get_xticklabels()]
    assert [date.timestamp() for date in dates] == ax.get_xticks().tolist()


def test_correlation_and_occupancy_show_the_fits_numbers(fit):
    np.testing.assert_allclose(
        plots.correlation(fit).axes[0].images[0].get_array(), fit.correlation()
    )
    heights = [bar.get_height() for bar in plots.occupancy(fit).axes[0].patches]
    np.testing.assert_allclose(heights, np.median(fit.occupancy(), axis=(0, 1)) / len(TABLE))
    assert (
        "matplotlib.pyplot" not in sys.modules or not sys.modules["matplotlib.pyplot"].get_fignums()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (plots.imputed, "saved without its rows"),
        (lambda fit: plots.imputed(fit, table=TABLE.dropna()), "no column has gaps"),
        (lambda fit: plots.margin(fit, "smokes"), "Did you mean 'smoker'"),
        (lambda fit: plots.margin(fit, "town"), "no ordered column 'town'"),
        (lambda fit: plots.pairs(fit, ["town"] * 9), "1 to 8 columns"),
        (plots.gaps, "takes a DataFrame"),
    ],
)
def test_what_cannot_be_plotted_is_refused(rowless, call, message):
    with pytest.raises(gx.GmcjaxError, match=message):
        call(rowless)


class Page(HTMLParser):
    def __init__(self, fit, folder):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        write_report(fit, folder / "report.html", title=MARKUP)
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_is_self_contained_and_users_text_stays_text(fit, tmp_path):
    page = Page(fit, tmp_path)
    assert "script" not in page.tags
    verdict = set(str(fit.diagnose()).splitlines()) - {fit.diagnose().remedy}
    assert {MARKUP, DOLLARS, "datetime", *verdict} <= set(page.texts)
    assert any("--sweeps" in text and "sweeps=" in text for text in page.texts)
    prefix = "data:image/svg+xml;base64,"
    images = [
        ElementTree.fromstring(base64.b64decode(s.removeprefix(prefix))) for s in page.sources
    ]
    assert len(images) == 7
    assert {MARKUP, DOLLARS} <= set(images[0].itertext())
    assert not any(node.tag.endswith("script") for image in images for node in image.iter())


def test_the_report_of_another_sampler_has_its_coefficients(tmp_path):
    draws = np.random.default_rng(0).normal(size=(2, 50))
    page = Page(Result({"posterior": Draws({"slope": draws})}, seed=0), tmp_path)
    assert page.texts[page.texts.index("slope") + 1] == f"{draws.mean():.4g}"
    assert len(page.sources) == 1
