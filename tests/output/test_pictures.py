import functools
import itertools
import warnings
from pathlib import Path

import matplotlib
import matplotlib.style
import numpy as np
import pytest
from helpers import adam
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.text import Text

import dynsys
from dynsys.output.style import thin
from dynsys.output.titles import describe_system
from dynsys.toolkit import draw

STORED = Path(__file__).parents[1] / "format1"
COLUMN = {"figure.figsize": (3.3, 2.5)}


def six_regimes():
    names = [
        "certified contraction",
        "subcritical",
        "on the edge",
        "$x$ is large",
        "supercritical misaligned",
    ]
    tests = {name: lambda r, c=c: r.x < c for name, c in zip(names, [-0.7, -0.2, 0.3, 0.7, 1])}
    return dynsys.regimes(dynsys.system("henon"), predicates=tests, steps=3000)


def henon_curves():
    return dynsys.continuation(
        dynsys.system("henon"),
        parameter="a",
        span=(-0.5, 1.2),
        doublings=1,
        second="b",
        second_span=(-0.5, 0.5),
    )


def plane():
    over = {"eta": "0.01:0.09:4:log", "beta2": "0.9:0.99999:4:log1m", "beta1": [0.5, 0.9]}
    return dynsys.sweep(adam(), over, ["behaviour", "exponent"], steps=200)


MADE = {"six regimes": six_regimes, "curves": henon_curves, "plane": plane}
KINDS = [
    *MADE, "trajectory.nc", "stability.nc", "certificate.nc", "certificate-false.nc", "orbits.nc",
    "cones.nc", "passages.nc", "exponents.nc", "basins.nc", "sweep.zarr",
]  # fmt: skip


@functools.cache
def result_of(kind):
    return MADE[kind]() if kind in MADE else dynsys.load(STORED / kind)


def drawn_texts(figure):
    """Each text that drawing the figure really writes, with its box."""
    texts = {}

    class Recorder(RendererAgg):
        def draw_text(self, gc, x, y, s, prop, angle, ismath=False, mtext=None):
            pass

    renderer = Recorder(*map(int, figure.bbox.size), figure.dpi)
    write = Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text().strip():
            texts[text] = Text.get_window_extent(text, renderer)
        write(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.draw(renderer)
    return texts


def faults(figure):
    texts = drawn_texts(figure)
    page = figure.bbox.padded(1)
    found = [
        f"outside: {text.get_text()}"
        for text, box in texts.items()
        if not (page.contains(*box.p0) and page.contains(*box.p1))
    ]
    found += [
        f"overlap: {a.get_text()} | {b.get_text()}"
        for a, b in itertools.combinations(texts, 2)
        if texts[a].padded(-0.5).overlaps(texts[b].padded(-0.5))
    ]
    found += [
        f"collapsed: {ax.get_ylabel()}"
        for ax in figure.axes
        if ax.bbox.width < 1.2 * figure.dpi or ax.bbox.height < 0.4 * figure.dpi
    ]
    return found


def by_rcparams(result, font=8):
    with matplotlib.rc_context(COLUMN | {"font.size": font}):
        return dynsys.plot(result)


def in_own_axes(result, layout=None):
    return dynsys.plot(result, ax=Figure((3.3, 2.5), layout=layout).subplots())


def by_resizing(result, height=5):
    figure = dynsys.plot(result)
    figure.set_size_inches(3.3, height)
    return figure


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("way", [by_rcparams, in_own_axes, by_resizing])
@pytest.mark.parametrize("kind", KINDS)
def test_a_picture_survives_a_journal_column(kind, way):
    figure = way(result_of(kind))
    assert figure.get_figwidth() == 3.3 and faults(figure) == []


def test_the_regime_graph_keeps_every_name_and_count_in_a_column():
    result = result_of("six regimes")
    figure = by_rcparams(result, font=10)
    assert faults(figure) == []
    moves = np.count_nonzero(result.transitions.values[~np.eye(6, dtype=bool)])
    written = [text for text in figure.axes[0].texts if text.get_text()]
    assert len(written) == 1 + 6 + moves and min(text.get_fontsize() for text in written) >= 6
    assert any(text.get_text().startswith(r"\$x\$") for text in written)


def test_a_users_other_axes_and_later_changes_are_left_alone():
    figure = Figure((6.6, 2.5))
    ours, theirs = figure.subplots(1, 2)
    before = theirs.get_position().bounds
    dynsys.plot(result_of("trajectory.nc"), ax=ours)
    ours.set_xlabel("mine")
    ours.get_legend().remove()
    figure.set_figwidth(5)
    drawn_texts(figure)
    assert theirs.get_position().bounds == before and figure.get_layout_engine() is None
    assert ours.get_xlabel() == "mine" and ours.get_legend() is None


def test_rcparams_are_followed_and_left_untouched():
    settings = {
        "figure.figsize": (5, 3),
        "figure.dpi": 50,
        "font.size": 6,
        "lines.linewidth": 3,
        "axes.prop_cycle": matplotlib.cycler(color=["#123456", "#654321"]),
        "image.cmap": "magma",
        "axes.spines.top": False,
        "axes.grid": True,
        "grid.alpha": 0.9,
    }
    with matplotlib.rc_context(settings):
        before = dict(matplotlib.rcParams.copy())
        figure = dynsys.plot(result_of("trajectory.nc"))
        heat = dynsys.plot(result_of("plane")).axes[1]
        assert dict(matplotlib.rcParams.copy()) == before
    ax = figure.axes[0]
    assert (figure.get_figwidth(), figure.dpi) == (5, 50)
    assert (ax.lines[0].get_color(), ax.lines[0].get_linewidth()) == ("#123456", 3)
    assert ax.spines["right"].get_visible() and ax.get_xgridlines()[0].get_alpha() == 0.9
    assert max(text.get_fontsize() for text in drawn_texts(figure)) == 6
    assert heat.collections[0].get_cmap().name == "magma"


@pytest.mark.parametrize("kind", ["six regimes", "curves"])
def test_a_dark_background_is_readable(kind):
    with matplotlib.style.context("dark_background"):
        figure = dynsys.plot(result_of(kind))
    figure.set_figwidth(3.3)  # so that legends are made anew, outside the style
    texts = drawn_texts(figure)
    marks = [*texts, *(line for ax in figure.axes for line in ax.lines)]
    assert min(sum(to_rgb(mark.get_color())) for mark in marks) > 1
    behind = [text.get_bbox_patch().get_facecolor() for text in texts if text.get_bbox_patch()]
    behind += [
        line.get_markerfacecolor() for line in figure.axes[0].lines if line.get_label() == "flip"
    ]
    assert set(map(to_hex, behind)) == {"#000000"}


def test_a_font_without_greek_loses_no_glyph():
    settings = {"font.family": "cmr10", "axes.formatter.use_mathtext": True}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        FigureCanvasAgg(dynsys.plot(result_of("trajectory.nc"))).draw()


def test_parameters_are_shown_as_symbols_in_pictures_only():
    names = ["eta", "beta2", "eps", "lambda_", "rho12", "beta_max", "etas", "x1"]
    assert list(map(draw.symbol, names)) == ["η", "β₂", "ε", "λ", "ρ₁₂", "beta_max", "etas", "x1"]
    figure = dynsys.plot(result_of("plane"))
    ax = figure.axes[1]
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title("left")) == ("η", "β₂", "β₁ = 0.9")
    assert "ε=" in figure.get_suptitle() and "eps=" in describe_system(result_of("plane"))


def test_branches_are_coloured_by_period():
    result = result_of("curves")
    ax = dynsys.plot(result).axes[0]
    assert legend_of(ax)[:2] == ["period 1", "period 2"]
    keys = {line.get_label(): line.get_color() for line in ax.lines}
    born = result.parameter.values[result.period == 2].min()
    branches = [line for line in ax.lines if line.get_label().startswith("_")]
    assert {line.get_color() for line in branches} == {keys["period 1"], keys["period 2"]}
    for line in branches:
        assert line.get_color() == keys["period 1"] or line.get_xdata().min() >= born


def is_shaded(ax, point, name):
    (shade,) = [line.get_color() for line in ax.lines if line.get_label() == name]
    return any(
        patch.get_path().contains_point(point)
        for patch in ax.patches
        if to_hex(patch.get_facecolor()) == to_hex(shade)
    )


@pytest.mark.parametrize("b", [-0.2, 0.1, 0.4])
def test_henons_stable_sides_are_those_of_the_closed_forms(b):
    ax = dynsys.plot(result_of("curves")).axes[-1]
    flip = 3 * (1 - b) ** 2 / 4
    fold = -((1 - b) ** 2) / 4
    assert is_shaded(ax, (flip - 0.02, b), "flip, period 1")
    assert not is_shaded(ax, (flip + 0.02, b), "flip, period 1")
    assert is_shaded(ax, (fold + 0.02, b), "fold, period 1")
    assert not is_shaded(ax, (fold - 0.02, b), "fold, period 1")
    assert "stable side" in legend_of(ax)


def test_heavy_ball_is_shaded_below_its_threshold():
    found = dynsys.continuation(
        dynsys.system("heavy-ball"),
        parameter="eta",
        span=(0.1, 5),
        second="beta1",
        second_span=(0, 0.95),
    )
    ax = dynsys.plot(found).axes[-1]
    for beta1 in (0.1, 0.5, 0.85):
        assert is_shaded(ax, (2 * (1 + beta1) - 0.05, beta1), "flip, period 1")
        assert not is_shaded(ax, (2 * (1 + beta1) + 0.05, beta1), "flip, period 1")


def test_shading_stops_where_another_multiplier_leaves_the_circle():
    @dynsys.discrete_map(x=0.1, y=0.1)
    def pair(x, y, *, a=0.5, b=0.0):
        return -a * x, (b + 1.5 - a) * y

    # The flip is at a = 1, and the fixed point attracts only where b + 1/2 < a < 1.
    found = dynsys.continuation(
        dynsys.system(pair, a=0.9),
        parameter="a",
        span=(0.6, 1.5),
        second="b",
        second_span=(-0.2, 1),
    )
    assert list(found.curve_kind.values) == ["flip"]
    a = found.curve_stable_parameter.values
    b = found.curve_second.values
    assert np.isnan(a[b > 0.5]).all() and (a[b < 0.49] < 1).all()
    assert (a[b < 0.49] > b[b < 0.49] + 0.5).all()
    assert not is_shaded(dynsys.plot(found).axes[-1], (0.99, 0.7), "flip, period 1")


def test_curves_that_were_stored_without_their_sides_are_not_shaded():
    old = result_of("curves").drop_vars(["curve_stable_parameter", "curve_stable_second"])
    ax = dynsys.plot(old).axes[-1]
    assert ax.lines and not ax.patches and "stable side" not in legend_of(ax)


def test_thinning_never_hides_a_spike():
    y = np.random.default_rng(0).normal(size=1_000_003)
    y[[5, 777_777, -1]], y[1000:9000] = [50, -50, 40], np.nan
    kept = thin(y)
    assert len(kept) < 4000 and {5, 777_777, len(y) - 1} <= set(kept)


def test_drawing_into_given_axes_and_saving_in_each_format(folder):
    figure = Figure()
    ax = figure.subplots()
    assert dynsys.plot(dynsys.trajectory(adam()), ax=ax) is figure and len(figure.axes) == 1
    assert ax.get_ylabel() == "w" and max(ax.lines[0].get_ydata()) == pytest.approx(3.17618)
    for form, start in {"png": b"\x89PNG", "svg": b"<?xml", "pdf": b"%PDF"}.items():
        figure.savefig(f"a.{form}")
        assert (folder / f"a.{form}").read_bytes().startswith(start)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"savefig.bbox": "tight"},
        {"savefig.dpi": 40},
        {"savefig.facecolor": "red"},
        {"savefig.transparent": True},
    ],
)
def test_a_png_is_the_one_that_matplotlib_would_write(folder, settings):
    with matplotlib.rc_context(settings):
        dynsys.plot(result_of("stability.nc")).savefig("ours.png")
        Figure.savefig(dynsys.plot(result_of("stability.nc")), "theirs.png")
    assert (folder / "ours.png").read_bytes() == (folder / "theirs.png").read_bytes()


def test_a_png_is_drawn_once(folder):
    figure = dynsys.plot(result_of("stability.nc"))
    drawings = []
    figure.canvas.mpl_connect("draw_event", drawings.append)
    figure.savefig(folder / "once.png")
    assert len(drawings) == 1


@pytest.mark.parametrize("system", [adam(), adam(0.2, 0.5), adam(0.6, 0.8), dynsys.system("henon")])
def test_no_labels_overlap_in_the_regime_graph(system):
    figure = dynsys.plot(dynsys.regimes(system))
    FigureCanvasAgg(figure).draw()
    boxes = [Text.get_window_extent(text) for text in figure.axes[0].texts if text.get_text()]
    assert len(boxes) > 3 and not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize(
    ("over", "measures", "labels"),
    [
        (
            {"beta1": "0:0.9:5"},
            ["exponent", "last"],
            ["last values of the first state", "exponent"],
        ),
        (
            {"eta": "1e-3:1:4:log", "beta2": "0.9:0.999:3:log1m", "x": [1, 2]},
            ["behaviour", "spectrum"],
            ["β₂", "β₂"],
        ),
        ({"eta": [1]}, ["behaviour", "transitions"], ["behaviour", "changes of regime"]),
    ],
)
def test_a_sweeps_picture_follows_its_shape(over, measures, labels):
    figure = dynsys.plot(dynsys.sweep(adam(), over, measures, steps=200))
    FigureCanvasAgg(figure).draw()
    assert [ax.get_ylabel() for ax in figure.axes[:2]] == labels


@pytest.mark.parametrize("across", [[1, 2, 3], [1, 2, 7], [1, 10, 100]])
def test_each_cell_of_a_map_has_its_own_colour(across):
    values = np.array([[1, np.nan], [-np.inf, 3], [np.inf, 1]])
    cells = dynsys.sweep(dynsys.system("henon"), {"a": across, "b": [0, 1]}, "period", steps=9)
    figure = dynsys.plot(cells.assign(period=(("a", "b"), values)))
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1]
    places = figure.axes[0].transData.transform(list(itertools.product(across, [0, 1])))
    shown = [to_hex(pixels[int(y), int(x)] / 255) for x, y in places]
    low, high = (to_hex(matplotlib.colormaps["viridis"](end)) for end in (0.0, 1.0))
    expected = [low, draw.GREY, low, high, high, low]
    assert np.allclose(list(map(to_rgb, shown)), list(map(to_rgb, expected)), atol=0.01)
