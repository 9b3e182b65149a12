"""The page, as text and in a browser."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import refrt_viz
from viz_models import AWKWARD_NAMES, awkward

CHROMIUM = shutil.which("chromium")
needs_browser = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium")


@pytest.fixture(scope="module")
def page(tiny):
    return refrt_viz.explain(tiny, "TinyNet")


def use(page, folder):
    """What `use_page.js` sees as it works through the page."""
    script = Path(__file__).with_name("use_page.js").read_text()
    (folder / "page.html").write_text(page.replace("</body>", f"<script>{script}</script></body>"), "utf-8")
    command = [
        CHROMIUM, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
        "--disable-background-networking", "--disable-component-update", "--window-size=1400,900",
        f"--user-data-dir={folder / 'profile'}", "--dump-dom", (folder / "page.html").as_uri(),
    ]  # fmt: skip
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.insert(1, "--no-sandbox")
    dom = subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()
    return json.loads(html.unescape(re.search(r'<pre id="seen">(.*?)</pre>', dom, re.DOTALL)[1]))


@pytest.fixture(scope="module")
def seen(page, tmp_path_factory):
    return use(page, tmp_path_factory.mktemp("browser"))


def test_it_walks_from_source_to_kernels(page):
    assert re.findall(r'<section data-name="([^"]*)"', page) == [
        "converted-source", "traced", "split", "results-pruned", "operands-pruned", "inlined", "simplified",
        "decomposed", "fused", "forward", "backward", "joint", "pylayer", "schedule", "backward-schedule",
        "kernels",
    ]  # fmt: skip
    assert "_jst" in page and "<h3>CPU</h3>" in page and "<h3>CUDA" in page


def test_it_refers_to_nothing_outside_itself(page):
    assert "default-src 'none'" in page
    assert not re.search(r'\bsrc=|href="[^#]|url\(|@import', page)


def test_it_quotes_only_the_functions_that_made_nodes(page):
    source = re.sub("<[^>]*>", "", page.partition("<aside>")[2].partition("</aside>")[0])
    assert "h = self.embed(x)" in source and "nn.Linear" not in source and "import" not in source


@needs_browser
def test_a_line_lights_its_nodes_in_every_view(seen):
    assert seen["litIn"]["forward"] == seen["litIn"]["schedule"] == ["multiply(·, 2)"]
    assert all(seen["litIn"][name] for name in ("traced", "fused", "backward", "joint", "kernels"))


@needs_browser
def test_a_node_lights_its_line(seen):
    assert len(seen["litLines"]) == 1 and seen["litLines"][0].endswith("hard = h.clip(-0.5, 0.5)")


@needs_browser
def test_search_pan_and_zoom(seen):
    assert seen["found"] == "1 found"
    assert seen["dragged"] == [30, -40]
    assert seen["zoomed"] == pytest.approx(1.3, rel=1e-3)


@needs_browser
def test_a_frame_closes_and_opens_again(seen):
    shown, closed, opened = seen["boxes"]
    assert closed < shown == opened


@needs_browser
def test_the_dark_theme_recolours_pictures(seen):
    assert seen["papers"] == ["rgb(255, 255, 255)", "rgb(20, 24, 31)"]


@needs_browser
def test_it_requests_nothing_and_raises_nothing(seen):
    assert seen["requests"] == seen["errors"] == []


@needs_browser
def test_names_stay_text(tmp_path):
    title = "".join(AWKWARD_NAMES)
    seen = use(refrt_viz.explain(awkward(), title), tmp_path)
    assert seen["title"].startswith(title) and seen["scripts"] == 2 and seen["errors"] == []
    assert all(name in seen["words"] for name in AWKWARD_NAMES)
