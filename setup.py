"""Ships the default ini inside the package. All other metadata is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithDefaults(build_py):
    def run(self) -> None:
        super().run()
        package = Path(self.build_lib, "datasource")
        package.mkdir(parents=True, exist_ok=True)
        self.copy_file("config/datasource.conf", str(package / "datasource.conf"))


setup(cmdclass={"build_py": BuildWithDefaults})
