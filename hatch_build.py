"""Compiles the CPU kernels into the wheel, or into the checkout for an editable install.

Without a working compiler, pinrun installs all the same and says so when a model loads. Set
`PINRUN_REQUIRE_KERNELS=1` to make that an error here.
"""

import os
import runpy
import tempfile
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARIES = "_pinrun/kernels/native/lib"


class KernelsHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        script = runpy.run_path(str(Path(self.root, "_pinrun/kernels/native/build.py")))
        self._scratch = tempfile.TemporaryDirectory()
        is_editable = version == "editable"
        folder = Path(self.root, LIBRARIES) if is_editable else Path(self._scratch.name)
        try:
            files = script["build"](folder)
        except (OSError, CalledProcessError) as error:
            if os.environ.get("PINRUN_REQUIRE_KERNELS"):
                raise
            self.app.display_warning(f"pinrun's CPU kernels were not built: {error}")
            return
        if not is_editable:
            build_data["force_include"] |= {str(f): f"{LIBRARIES}/{f.name}" for f in files}
            # They are loaded with ctypes, so one wheel serves every Python.
            platform = script["wheel_platform"](script["target_of"](script["compiler_command"]()))
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
