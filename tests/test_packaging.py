"""What the wheel holds, and what it asks for. `make check-install` installs and runs it."""

import ast
import re
import sys
import tomllib
import zipfile
from collections import defaultdict
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import eventsnn as es
from eventsnn.errors import install_command

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = ["cuda", "dask", "events", "mpi", "neo"]


def files_in(folder):
    found = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {file.as_posix() for file in found if "__pycache__" not in file.parts}


def plain(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_the_wheel_holds_the_whole_package_and_the_device_side_and_nothing_else(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())

    assert {name.partition("/")[0] for name in names} == {"eventsnn", f"eventsnn-{es.__version__}.dist-info"}
    assert {f"eventsnn/{file}" for file in files_in(ROOT / "eventsnn")} <= names
    assert {"eventsnn/py.typed", "eventsnn/__init__.pyi"} <= names
    for file in (
        "fpga/lif_core.v",
        "fpga/testbench.v",
        "cortex-m4/Makefile",
        "cortex-m4/link.ld",
        "run_onnx.py",
    ):
        assert f"eventsnn/export/device/{file}" in names
    assert not [name for name in names if "__pycache__" in name]


def test_every_library_that_the_package_imports_is_asked_for():
    imported = set()
    for file in (ROOT / "eventsnn").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if isinstance(node, ast.ImportFrom) else [n.name for n in node.names]
                imported |= {module.partition(".")[0] for module in modules}
    extras = [requirement for extra in EXTRAS for requirement in PROJECT["optional-dependencies"][extra]]
    asked_for, owners = {*map(plain, PROJECT["dependencies"] + extras)}, packages_distributions()

    missing = {
        module
        for module in imported - sys.stdlib_module_names - {"eventsnn"}
        if not asked_for & {*map(plain, owners.get(module, [module]))}
    }

    assert "numpy" in imported
    # Each of these is part of a library that is asked for: Numba, pydantic, Dask, Neo and numba-cuda.
    assert missing <= {"llvmlite", "pydantic_core", "distributed", "quantities", "cuda"}


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_command_for_an_extra_names_its_packages(extra):
    pip, install, *packages = install_command(extra).split()
    assert (pip, install) == ("pip", "install")
    assert sorted(packages) == sorted(f'"{one}"' for one in PROJECT["optional-dependencies"][extra])


def test_no_message_and_no_page_installs_eventsnn_by_name():
    # The name is not ours on PyPI. A path or a URL is safe.
    by_name = re.compile(r"""pip install (-\S+ )*['"]?eventsnn\b(?!(\[[\w,]+\])? ?@)""")
    texts = [*(ROOT / "eventsnn").rglob("*.py"), *(ROOT / "docs").rglob("*.md"), ROOT / "README.md"]
    assert by_name.search("pip install 'eventsnn[neo]'")
    assert [file for file in texts if by_name.search(file.read_text(encoding="utf-8"))] == []


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for file in Path(es.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(file.name)
    assert len(homes) > 100
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
