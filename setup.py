"""Adds to the build what `mim` looks for: configs, tools and the model index in mmrtad/.mim."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithMimFolder(build_py):
    def run(self) -> None:
        package = Path(self.build_lib, "mmrtad")
        shutil.rmtree(package, ignore_errors=True)  # or files since deleted would ship
        super().run()
        for folder in ("configs", "tools"):
            shutil.copytree(
                folder, package / ".mim" / folder, ignore=shutil.ignore_patterns("__pycache__")
            )
        shutil.copy("model-index.yml", package / ".mim")


setup(cmdclass={"build_py": BuildWithMimFolder})
