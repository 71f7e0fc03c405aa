"""What `mim test mmrtad` runs."""

import sys

from mmrtad.commands.main import main

if __name__ == "__main__":
    main(["test", *sys.argv[1:]])
