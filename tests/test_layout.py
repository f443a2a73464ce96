"""What import-linter, which holds the layers, does not check."""

import ast
import subprocess
import sys

from tests.processes import ROOT

PACKAGE = ROOT / "raysys"


def test_few_modules_lie_at_the_root():
    assert len(list(PACKAGE.glob("*.py"))) <= 5


def test_each_folder_of_tests_mirrors_one_of_the_package():
    tests, folders = ({path.parent.name for path in top.glob("*/__init__.py")} for top in (ROOT / "tests", PACKAGE))
    assert tests == folders | {"released"}


def private_ray_names(source):
    """Imports from Ray, and chains of attributes that start at `ray` or `serve`, with a private part."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [".".join(filter(None, [getattr(node, "module", None), alias.name])) for alias in node.names]
        else:
            names = [ast.unparse(node)] if isinstance(node, ast.Attribute) else []
        yield from (name for name in names if name.startswith(("ray.", "serve.")) and "._" in name)


def test_rays_private_names_are_in_one_file():
    users = [path for path in PACKAGE.rglob("*.py") if any(private_ray_names(path.read_text()))]
    assert users == [PACKAGE / "cluster" / "ray_internals.py"]


def test_the_router_starts_without_pytorch():
    code = "import sys, raysys.serving.app; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
