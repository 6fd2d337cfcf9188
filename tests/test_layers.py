"""Imports point down the layers."""

import ast
import inspect
from pathlib import Path

import pytest

import jaxlr

ROOT = Path(jaxlr.__file__).parent
LAYERS = [
    {"errors", "extras", "limits"},
    {"model"},
    {"storage"},
    {"solver"},
    {"optimizers"},
    {"readers"},
    {"data"},
    {"fitting", "check"},
    {"statistics"},
    {"plot", "sklearn"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}
FILES = sorted(path.relative_to(ROOT) for path in ROOT.rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=str)
def test_imports_point_down(path):
    own = HEIGHT[path.parts[0].removesuffix(".py")]
    for package, *rest in imports(path):
        if package == "jaxlr":  # Anything but a layer is a public name, which only the top may use.
            assert HEIGHT.get(rest[0] if rest else "", HEIGHT["plot"]) <= own, rest
        assert package != "pandas" or own >= HEIGHT["readers"]


def test_row_maths_and_products_do_not_know_each_other():
    rows, products = {"sigmoid_rows", "softmax_rows"}, {"products", "sparse"}
    for side, other in ((rows, products), (products, rows)):
        assert not other & {
            part for name in side for found in imports(f"model/{name}.py") for part in found
        }


@pytest.mark.parametrize("package", [jaxlr, jaxlr.data, jaxlr.check], ids=lambda p: p.__name__)
def test_signatures_need_no_import_that_is_only_for_types(package):
    public = [getattr(package, name) for name in package.__all__]
    members = [value for item in public if inspect.isclass(item) for value in vars(item).values()]
    for function in filter(inspect.isfunction, public + members):
        assert str(inspect.signature(function)).startswith("(")
