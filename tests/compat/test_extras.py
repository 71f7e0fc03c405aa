from helpers import python


def test_optional_libraries_are_hidden_only_meanwhile(tmp_path):
    (tmp_path / "sklearn.py").write_text("print('loaded')")
    script = """
import sys
from mmrtad.compat.stack import without_extras
sys.path.insert(0, sys.argv[1])
with without_extras():
    try:
        import sklearn
    except ImportError:
        print("hidden")
import sklearn
"""
    assert python("-c", script, tmp_path).stdout.split() == ["hidden", "loaded"]
