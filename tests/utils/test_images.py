from helpers import python


def test_importing_leaves_the_warning_filters_alone():
    python(
        "-c",
        "import warnings, numpy, PIL.Image; before = list(warnings.filters);"
        "import mmrtad.utils.images; assert warnings.filters == before",
    )
