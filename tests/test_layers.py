import re

from helpers import REPOSITORY


def test_folders_import_only_from_those_listed_below_them():
    page = (REPOSITORY / "docs/architecture.md").read_text(encoding="utf-8")
    layers = dict(re.findall(r"^\| `(\w+)` \|.*\| (.*) \|$", page, re.MULTILINE))
    package = REPOSITORY / "mmrtad"
    assert layers.keys() == {path.parent.name for path in package.glob("*/__init__.py")}
    for position, (layer, needs_torch) in enumerate(layers.items()):
        for path in (package / layer).glob("*.py"):
            source = path.read_text(encoding="utf-8")
            assert not set(re.findall(r"from mmrtad\.(\w+)", source)) & set(
                list(layers)[:position]
            ), path
            assert needs_torch != "No" or not re.search(
                r"^(from|import) (torch|mm[dec])", source, re.MULTILINE
            ), path
