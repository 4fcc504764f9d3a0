import html
import os
import re
import shutil
import subprocess

import pytest

MARKUP = "<script>document.title='taken'</script><img src=x> $\\frac$ [bold]"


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
