import html
import itertools
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import adam
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

import dynsys
from dynsys.output.style import thin

MARKUP = "<script>document.title='taken'</script><img src=x> $\\frac$ [bold]"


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
            ["beta2", "beta2"],
        ),
        ({"eta": [1]}, ["behaviour", "transitions"], ["behaviour", "changes of regime"]),
    ],
)
def test_a_sweeps_picture_follows_its_shape(over, measures, labels):
    figure = dynsys.plot(dynsys.sweep(adam(), over, measures, steps=200))
    FigureCanvasAgg(figure).draw()
    assert [ax.get_ylabel() for ax in figure.axes[:2]] == labels


@pytest.fixture
def page(cli, write, folder):
    write(
        "mine.py",
        f"@dynsys.optimizer\ndef rule(grad, x):\n    {MARKUP!r}\n    return x - grad(x) / 2\nrule "
        f"= __import__('dataclasses').replace(rule, name={'../' + MARKUP!r})",
    )
    assert cli("analyze --map mine.py:rule --steps 50").exit_code == 0
    (path,) = folder.glob("results/*/report.html")
    return path


def test_the_report_is_whole_and_markup_stays_text(page):
    text = page.read_text(encoding="utf-8")
    order = [
        text.index(f"<h2>{name}")
        for name in ("Findings", "Pictures", "Tables", "Source", "To repeat")
    ]
    assert order == sorted(order) and "<script" not in text and MARKUP in html.unescape(text)
    assert set(re.findall(r'(?:src|href)="(.{10})', text)) == {"data:image"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_in_a_browser(page, folder):
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync"
    )
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        *as_root,
        f"--user-data-dir={folder / 'profile'}",
        "--dump-dom",
        page.as_uri(),
    ]
    document = subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=True
    ).stdout
    assert (
        document.count("<img ") == 5
        and "<title>taken" not in document
        and 'class="basis proved"' in document
    )
