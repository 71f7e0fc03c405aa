import os
import re
import sys

import pytest
from helpers import python

# Without mmdet, which takes seconds to load and has no part in this.
SCRIPT = """
from mmrtad.commands import process
from mmrtad.utils import ranks
process.load_stack, ranks.cpu_quota = lambda: None, lambda: 0.5
process.prepare_for_torch()
import torch
print(torch.get_num_threads())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU's OpenMP what it has read")
def test_commands_keep_torch_to_the_quota_and_its_idle_threads_from_spinning():
    env = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    done = python("-c", SCRIPT, env=env | {"OMP_DISPLAY_ENV": "VERBOSE"})
    assert done.stdout == "1\n"
    assert int(re.search(r"GOMP_SPINCOUNT = '(\d+)'", done.stderr)[1]) <= 1000
