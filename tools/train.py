"""What `mim train mmrtad` runs."""

import sys

from mmrtad.commands.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
