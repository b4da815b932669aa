"""The manual is true: its Python runs and prints what it shows, and what it names exists.

What an example prints must be what its page shows, digit for digit, until the page trains a network. Training
rounds differently on other processors, so from then on a figure may differ by the tolerances below. An example
prints no timing, since no tolerance would fit it.

With EVENTSNN_REWRITE_DOCS=1, running a page's examples writes what they print and draw into the manual.
"""

import os
import pkgutil
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import brian2
import pytest
import typer

import eventsnn as es
from eventsnn.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ALL_PAGES = [*PAGES, ROOT / "validation/README.md", *sorted((ROOT / "export").rglob("README.md"))]
# A text block straight after a Python block is what that prints.
EXAMPLE = re.compile(r"^```python\n(?P<code>.*?)^```\n(\n```text\n(?P<shown>.*?)^```)?", re.M | re.S)
TRAINS = re.compile(r"\b(train|fit|sweep)\(")
NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)")
VERSION = re.compile(r"(?<=Brian2 )\d[\d.]*\d")

# Between AVX-512 and no vector extension, the tutorials' percentages differ by up to 0.7 points, their large
# counts by 0.6%, and their small ones by 1.
POINTS = 2  # for a percentage
SHARE = 0.03  # for any other figure,
UNITS = 2  # or this much for a whole number
EXACT = ("mismatch", "sample", "probe", "prediction", "bit")  # but counts of these have no tolerance
ROUNDING = 1e-12  # figures below this are rounding errors, and all alike


def name(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def agrees(shown, printed, trained):
    """Whether two outputs have the same words, and the same figures within the tolerances."""
    ours, theirs = (NUMBER.split(" ".join(VERSION.sub("", text).split())) for text in (shown, printed))
    figures = zip(ours[1::2], theirs[1::2], ours[2::2], strict=True)
    return ours[::2] == theirs[::2] and all(close(a, b, after, trained) for a, b, after in figures)


def close(shown, printed, after, trained):
    a, b = (float(figure.replace(",", "")) for figure in (shown, printed))
    if a == b or max(abs(a), abs(b)) < ROUNDING:
        return True
    if not trained or after.lstrip(" -").startswith(EXACT):
        return False
    if after.startswith("%"):
        return abs(a - b) <= POINTS
    return abs(a - b) <= max(SHARE * abs(a), 0 if re.search("[.e]", shown) else UNITS)


@pytest.mark.parametrize(
    ("shown", "printed", "alike"),
    [
        ("94.2% right", "93.1% right", True),
        ("94% right", "90% right", False),
        ("94% right", "9% right", False),
        ("94% right", "98% right", False),
        ("accuracy 0.94", "accuracy 0.90", False),
        ("216,707 spikes.", "216,471 spikes.", True),
        ("216,707 spikes.", "196,707 spikes.", False),
        ("4 near misses", "5 near misses", True),
        ("4 near misses", "40 near misses", False),
        ("v is -477", "v is 477", False),
        ("0 mismatches", "1 mismatches", False),
        ("on 359 samples", "on 358 samples", False),
        ("8 bits", "7 bits", False),
        ("error 1.4e-15", "error 3.0e-16", True),
        ("error 1.4e-15", "error 1.4e-10", False),
        ("Brian2 2.9.0 agrees", "Brian2 2.10.1 agrees", True),
        ("half dt   97%", "half dt 97%", True),
        ("passed on 3", "failed on 3", False),
        ("97%", "97% 97%", False),
        ("97%", "nan%", False),
    ],
)
def test_figures_are_compared_within_the_tolerances(shown, printed, alike):
    assert agrees(shown, printed, trained=True) == alike


def test_figures_that_no_training_precedes_are_exact():
    assert agrees("the same 408 spikes", "the same 408 spikes", trained=False)
    assert not agrees("the same 408 spikes", "the same 409 spikes", trained=False)


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=name)
def test_the_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(brian2.prefs, "codegen.target", brian2.prefs["codegen.target"])
    text, namespace, outputs = page.read_text("utf-8"), {"__name__": "__main__"}, {}
    for example in EXAMPLE.finditer(text):
        if "import snntorch" in example["code"] and not find_spec("snntorch"):
            continue  # `make check-pytorch` runs it
        # The padding makes a traceback point at the page's own line.
        padding = "\n" * text.count("\n", 0, example.start("code"))
        exec(compile(padding + example["code"], str(page), "exec"), namespace)
        printed = capsys.readouterr().out
        if example["shown"] is not None:
            trained = any(TRAINS.search(one["code"]) for one in EXAMPLE.finditer(text, 0, example.end()))
            outputs[example.span("shown")] = printed, trained

    pictures = [path for path in tmp_path.glob("*.png") if f"]({path.name})" in text]
    for (start, stop), (printed, trained) in reversed(outputs.items()):
        if os.environ.get("EVENTSNN_REWRITE_DOCS"):
            page.write_text(text := text[:start] + printed + text[stop:], "utf-8")
            for picture in pictures:
                shutil.copy(picture, page.parent)
        else:
            shown = text[start:stop]
            assert agrees(shown, printed, trained), f"See this file's top. Shown:\n{shown}Printed:\n{printed}"


@pytest.mark.parametrize("page", ALL_PAGES, ids=name)
def test_the_paths_that_a_page_names_exist(page):
    links = re.findall(r"\]\((?![a-z]+:|#)([^)#]+)", re.sub(r"`[^`\n]*`", "", prose(page)))
    sources = re.findall(r"(?<![\w./<$-])((?:[\w-]+/)+[\w-]+\.(?:py|pyi|j2|in|v))\b", page.read_text("utf-8"))
    scripts = re.findall(r"`(\w+\.py)[` ]", prose(page)) if page.name == "benchmarks.md" else []
    made = ("EVENTSNN/", "for_brian2/")  # the reader's own folders

    missing = [link for link in links if not (page.parent / link).exists()]
    missing += [script for script in scripts if not (ROOT / "benchmarks" / script).exists()]
    for path in sources:
        if not path.startswith(made) and not any(
            (base / path).exists() for base in (ROOT, ROOT / "eventsnn")
        ):
            missing.append(path)
    assert missing == []


@pytest.mark.parametrize("page", ALL_PAGES, ids=name)
def test_the_names_that_a_page_uses_exist(page):
    for dotted in set(re.findall(r"`(?:es|eventsnn)((?:\.[A-Za-z]\w*)+)", prose(page))):
        assert pkgutil.resolve_name("eventsnn" + dotted) is not None


@pytest.mark.parametrize("page", ALL_PAGES, ids=name)
def test_the_commands_that_a_page_gives_exist(page):
    text, commands = page.read_text("utf-8"), typer.main.get_command(app).commands
    shell = "\n".join(re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S))
    lines = [*shell.splitlines(), *re.findall(r"`([^`\n]+)`", prose(page))]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.M)

    for line in lines:
        if given := re.match(r"eventsnn ([a-z]+)([^#]*)", line):
            known = {flag for one in commands[given[1]].params for flag in (*one.opts, *one.secondary_opts)}
            assert set(re.findall(r"(?<=[ \[])--?[a-z][\w-]*", given[2])) <= known | {"--help"}, line
        elif given := re.match(r"make (\w[\w-]*)", line):
            assert given[1] in targets, line


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", prose(PAGES[0]).partition("\n## Manual\n")[2])
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_the_reference_holds_every_public_name():
    folders = ["connect", "export", "neurons", "plot", "synapses"]
    public = {f"es.{key}" for key in es.__all__ if key not in folders}
    public |= {f"es.{folder}.{key}" for folder in folders for key in getattr(es, folder).__all__}

    listed = re.findall(r"`([\w.]+)`", prose(ROOT / "docs/reference.md"))
    assert public - set(listed) == set()
