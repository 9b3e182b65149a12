"""Run the chapters, and write each as Markdown with its real outputs and pictures.

    python tutorials/build.py [--check] [NUMBER ...]

It also runs each exercise's check on the solution. With --check it writes nothing, and fails if a
page or a picture is stale.
"""

from __future__ import annotations

import argparse
import difflib
import hashlib
import io
import os
import re
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import course

from refrt_viz import Picture

FOLDER = Path(__file__).resolve().parent
CHAPTERS = sorted(FOLDER.glob("[0-9][0-9]_*.py"))
CELL = re.compile(r"# %%(?P<is_prose> \[markdown\])?\n(?P<source>.*?)\n+(?=# %%|\Z)", re.DOTALL)
TEMPORARY = re.escape(os.path.join(tempfile.gettempdir(), "tmp")) + r"\w+"
LOCAL_FOLDERS = re.compile(f"({re.escape(str(FOLDER))}|{TEMPORARY}){re.escape(os.sep)}")


class Page:
    """Making one runs the chapter, so each needs a process of its own."""

    def __init__(self, chapter: Path) -> None:
        self.chapter, self.printed = chapter, io.StringIO()
        self.blocks = [f"<!-- Generated from {chapter.name} by build.py. Edit that file, not this one. -->"]
        self.pictures: dict[Path, Picture] = {}
        sys.modules["__main__"] = main = ModuleType("__main__")
        self.names: dict[str, Any] = vars(main)
        course.show = self.show
        text = chapter.read_text("utf-8")
        for cell in CELL.finditer(text):
            if cell["is_prose"]:
                self.blocks.append(cell["source"].removeprefix('"""\n').removesuffix('\n"""'))
            else:
                self.run(cell["source"], lines_before=text.count("\n", 0, cell.start("source")))
        self.blocks.append(self.footer())

    def run(self, source: str, lines_before: int) -> None:
        """The converter finds a function's source by file and line, so the cell keeps its own."""
        self.blocks.append(f"```python\n{source}\n```")
        with redirect_stdout(self.printed):
            exec(compile("\n" * lines_before + source, self.chapter, "exec"), self.names)
        self.flush()

    def flush(self) -> None:
        if text := LOCAL_FOLDERS.sub("", self.printed.getvalue()).rstrip():
            self.blocks.append(f"```text\n{text}\n```")
        self.printed.seek(0)
        self.printed.truncate()

    def show(self, picture: Picture, name: str) -> None:
        self.flush()
        path = f"pictures/{self.chapter.name[:2]}_{name}.svg"
        self.pictures[FOLDER / path] = picture
        self.blocks.append(f"![{name.replace('_', ' ')}]({path})")

    def footer(self) -> str:
        links = ["[Contents](README.md)", f"[Source]({self.chapter.name})"]
        links.append(f"[Solutions](solutions/{self.chapter.name})")
        links += [f"[Next chapter]({c.stem}.md)" for c in CHAPTERS if c > self.chapter][:1]
        return "---\n\n" + " · ".join(links)

    @property
    def text(self) -> str:
        return "\n\n".join(self.blocks) + "\n"

    def exercise_problems(self) -> list[str]:
        """Each check must reject the starting point and an empty answer, and accept the solution."""
        problems = [f"it has {len(course.CHECKS)} exercises, not 2 or 3"] * (len(course.CHECKS) not in (2, 3))
        for name, check in course.CHECKS.items():
            if any(course.verdict(check, x) == "correct." for x in (self.names[name], lambda *_: None)):
                problems.append(f"the check of {name} passes without a solution")
        solutions = FOLDER / "solutions" / self.chapter.name
        exec(compile(solutions.read_text("utf-8"), solutions, "exec"), self.names)
        verdicts = {name: course.verdict(check, self.names[name]) for name, check in course.CHECKS.items()}
        return problems + [f"the solution {name} is {v}" for name, v in verdicts.items() if v != "correct."]

    def stale_pictures(self) -> list[Path]:
        old = set(FOLDER.glob(f"pictures/{self.chapter.name[:2]}_*"))
        fresh = {path for path in old & set(self.pictures) if path.read_bytes().endswith(self.stamp(path))}
        return sorted((old | set(self.pictures)) - fresh)

    def stamp(self, path: Path) -> bytes:
        """Layout varies with Graphviz and the fonts, so an SVG file is judged by its DOT text."""
        return f"<!-- DOT {hashlib.sha256(self.pictures[path].source.encode()).hexdigest()} -->\n".encode()

    def write(self) -> None:
        self.chapter.with_suffix(".md").write_text(self.text, "utf-8")
        for path in self.stale_pictures():
            path.unlink(missing_ok=True)
            if path in self.pictures:
                path.write_bytes(self.pictures[path].render("svg") + self.stamp(path))

    def staleness(self) -> list[str]:
        page = self.chapter.with_suffix(".md")
        old = page.read_text("utf-8") if page.exists() else ""
        found = list(difflib.unified_diff(old.splitlines(), self.text.splitlines(), page.name, lineterm=""))
        found += [f"{path.name} is stale" for path in self.stale_pictures()]
        return found and [*found, f"To fix it, run: python tutorials/build.py {int(page.name[:2])}"]


def build(chapter: Path, is_check: bool) -> bool:
    page = Page(chapter)
    if not is_check:
        page.write()
    problems = page.staleness() + page.exercise_problems()
    print(f"{chapter.name}:", "\n".join(problems) or "ok")
    return not problems


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("numbers", nargs="*", type=int, metavar="NUMBER", help="by default, every chapter")
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    chapters = {int(chapter.name[:2]): chapter for chapter in CHAPTERS}
    if unknown := set(options.numbers) - set(chapters):
        parser.error(f"there is no chapter {min(unknown)}")
    if len(options.numbers) == 1:
        return build(chapters[options.numbers[0]], options.check)
    command = [sys.executable, __file__, *["--check"] * options.check]
    runs = [subprocess.run([*command, str(number)]) for number in options.numbers or chapters]
    return not any(run.returncode for run in runs)


if __name__ == "__main__":
    sys.exit(not main())
