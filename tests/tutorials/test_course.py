"""The course runs, as scripts and in Jupyter, its pages are fresh, and what it points to exists."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "tutorials"
CHAPTERS = sorted(FOLDER.glob("[0-9][0-9]_*.py"))
each_chapter = pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda chapter: chapter.stem)


def python(*arguments, cwd):
    environment = os.environ | {"PYTHONUTF8": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8")


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


@each_chapter
def test_page_is_fresh_and_solutions_pass(chapter, tmp_path):
    if "numba_cuda" in chapter.read_text("utf-8") and not importlib.util.find_spec("numba_cuda"):
        pytest.skip("the page shows a run on the GPU or its simulator, which needs numba-cuda")
    run = python(FOLDER / "build.py", "--check", chapter.name[:2], cwd=tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr


@each_chapter
def test_unsolved_chapter_runs_to_its_end_as_a_script(chapter, tmp_path):
    run = python(chapter, cwd=tmp_path)
    assert (run.returncode, run.stderr) == (0, "")
    source = chapter.read_text("utf-8")
    unsolved = re.findall(r"^(\w+): not (?:solved|right) yet", run.stdout, re.MULTILINE)
    assert unsolved == re.findall(r"@exercise\((\w+)\)", source)
    assert "this time." not in run.stdout, "something that is meant to fail did not"
    assert len(list(tmp_path.glob("course-pictures/*.svg"))) == source.count("\nshow(") > 0


def test_a_changed_output_picture_or_solution_is_noticed(tmp_path):
    (tmp_path / "solutions").mkdir()
    for path in [*FOLDER.glob("01_*"), *FOLDER.glob("*/01_*"), FOLDER / "build.py", FOLDER / "course.py"]:
        copy = tmp_path / path.relative_to(FOLDER)
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(path.read_bytes())
    for name, old, new in [
        ("01_tape.md", "[0.855 1.105]", "[0.855 1.106]"),
        ("course.py", '"LR"', '"TB"'),
        ("solutions/01_tape.py", "-dy * y / b", "dy * y / b"),
    ]:
        (tmp_path / name).write_text((tmp_path / name).read_text("utf-8").replace(old, new), "utf-8")
    run = python("build.py", "--check", cwd=tmp_path)
    assert run.returncode == 1
    for complaint in ("-[0.855 1.106]", "01_tape.svg is stale", "the solution divide_entry is not right"):
        assert complaint in run.stdout


@each_chapter
def test_the_notebook_has_the_same_cells_as_the_page(chapter):
    import jupytext

    cells = jupytext.read(chapter).cells
    page = chapter.with_suffix(".md").read_text("utf-8")
    code = re.findall(r"^```python\n(.*?)\n```$", page, re.DOTALL | re.MULTILINE)
    assert [cell.source for cell in cells if cell.cell_type == "code"] == code
    assert all(cell.source in page for cell in cells)


def test_a_chapter_runs_in_jupyter_and_converts_functions_from_cells(monkeypatch, tmp_path):
    import jupytext
    from nbclient import NotebookClient

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))  # Or the user's own "python3" kernel would run.
    notebook = jupytext.read(FOLDER / "04_control_flow.py")
    NotebookClient(notebook, kernel_name="python3", resources={"metadata": {"path": FOLDER}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "_jst.while_(test, body)" in printed
    assert "[0.094 0.625] 5" in printed
    assert "    if x.sum() > 0:\nTo fix it" in printed, "an error shows the cell's line"
    assert sum("image/svg+xml" in output.get("data", {}) for output in outputs) == 2


@pytest.mark.parametrize("page", sorted(FOLDER.glob("*.md")), ids=lambda page: page.stem)
def test_links_lead_to_what_they_name(page):
    for text, target in re.findall(r"\[([^\]\[]*)\]\((?!https:)([^)#\s]+)\)", prose_of(page)):
        path = FOLDER / target
        assert path.exists(), target
        if re.fullmatch(r"`[\w.]+`", text) and not text.endswith(".py`"):
            name = text.strip("`").split(".")[-1]
            assert re.search(rf"(def|class) {name}\b", path.read_text("utf-8")), f"{name} is not in {target}"


def test_the_index_lists_every_chapter():
    listed = re.findall(r"\]\((\d\d_\w+)\.md\)", prose_of(FOLDER / "README.md"))
    assert listed == [chapter.stem for chapter in CHAPTERS]


@each_chapter
def test_paddle_has_the_parts_that_are_named(chapter):
    if not (paddle := importlib.util.find_spec("paddle")):
        pytest.skip("needs Paddle")
    pattern = r"((?:`\w+` and )?`\w+`) in `([\w/]+\.(?:py|h))`"
    parts = re.findall(pattern, chapter.read_text("utf-8").partition("## In Paddle")[2])
    assert parts
    for names, file in parts:
        source = (Path(paddle.origin).parent / file).read_text("utf-8")
        for name in re.findall(r"`(\w+)`", names):
            assert re.search(rf"\b{name}\b", source), f"{name} is not in {file}"
