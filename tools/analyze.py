"""What `mim run mmrtad analyze TOOL ...` runs: one of mmdet's analysis tools, with the plugin."""

from mmrtad.training.stock_tools import main

if __name__ == "__main__":
    main()
