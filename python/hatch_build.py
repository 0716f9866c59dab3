"""Puts the C library, the `pipeline` program and their dependencies' notices into the wheel.

A wheel for this machine takes what can be built here. What cannot is left out, with a note that
draftgate shows when it is needed, since pip hides a build's output. The client works without either.

DRAFTGATE_WHEEL_ARCH=amd64 or arm64 asks for a wheel to publish instead. That one is compiled with Zig
for an old glibc, and is whole or fails.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

REPOSITORY = Path(__file__).resolve().parents[1]
PROGRAM = "./cmd/pipeline"
LIBRARY = "./libdraftgate"

ZIG = "ziglang==0.15.2"
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
GLIBC = "2.17"

NOTICE_NAME = re.compile(r"(licen[cs]e|notice|copying|patents)([-._].*)?(?<!\.go)", re.IGNORECASE)


class BuildError(Exception):
    """It says why a part cannot be built."""


class Toolchain:
    """Go, for this machine or for a wheel to publish."""

    def __init__(self, arch: str | None) -> None:
        self.environment = dict(os.environ)
        self.flags = ["-trimpath", "-ldflags=-s -w"]
        if arch:
            compiler = f"'{sys.executable}' -m ziglang cc -target {MACHINES[arch]}-linux-gnu.{GLIBC}"
            self.environment |= {"GOOS": "linux", "GOARCH": arch, "CC": compiler}
        else:
            # Git refuses to describe a checkout of another user's, as one in a container often is.
            self.flags.append("-buildvcs=false")

    def go(self, *arguments: str, cgo: bool = False) -> str:
        environment = self.environment | {"CGO_ENABLED": str(int(cgo))}
        done = subprocess.run(["go", *arguments], cwd=REPOSITORY, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise BuildError(f"`go {arguments[0]}` failed: {done.stderr.strip()[-1000:]}")
        return done.stdout.strip()

    def build_program(self, path: Path) -> None:
        if sys.platform != "linux":
            raise BuildError("it is built only on Linux")
        if not (REPOSITORY / PROGRAM).is_dir():
            raise BuildError("the package was built without the rest of its repository")
        if not shutil.which("go"):
            raise BuildError("Go was not on the PATH")
        self.go("build", *self.flags, "-o", str(path), PROGRAM)

    def build_library(self, path: Path) -> None:
        compiler = self.go("env", "CC")
        if "CC" not in self.environment and not shutil.which(compiler):
            raise BuildError(f"the C compiler {compiler} was not on the PATH")
        self.go("build", *self.flags, "-buildmode=c-shared", "-o", str(path), LIBRARY, cgo=True)

    def notice_files(self) -> dict[str, Path]:
        """Return, by title, the licences and notices of Go and of every package that the builds link."""
        root = Path(self.go("env", "GOROOT"))
        # Some systems' packages move Go's licence out of its root.
        places = [root / "LICENSE", root.parent / "LICENSE", Path("/usr/share/licenses/golang/LICENSE")]
        places += Path("/usr/share/doc").glob("golang-*-go/copyright")
        files = {"Go: LICENSE": next((path for path in places if path.is_file()), places[0])}
        template = "{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}\t{{.Dir}}\t{{$.Dir}}{{end}}{{end}}"
        listing = self.go("list", "-deps", "-f", template, PROGRAM)
        listing += "\n" + self.go("list", "-deps", "-f", template, LIBRARY, cgo=True)
        for line in filter(None, listing.splitlines()):
            module, module_folder, package_folder = line.split("\t")
            files |= notices_of(module, Path(module_folder), Path(package_folder))
        return files


def notices_of(module: str, module_folder: Path, package_folder: Path) -> dict[str, Path]:
    """A package that its module took from elsewhere has a licence of its own, in its folder or one above."""
    folders = [folder for folder in (package_folder, *package_folder.parents) if folder.is_relative_to(module_folder)]
    paths = [path for folder in folders for path in folder.iterdir() if NOTICE_NAME.fullmatch(path.name)]
    if not paths:
        raise BuildError(f"{module} has no licence file")
    return {f"{module}: {path.relative_to(module_folder)}": path for path in paths if path.is_file()}


def zig_notice() -> dict[str, Path]:
    """Zig links its own compiler runtime into the library."""
    return {"Zig: LICENSE": Path(str(metadata.distribution("ziglang").locate_file("ziglang/LICENSE")))}


def write_notices(path: Path, files: dict[str, Path]) -> None:
    rule = "=" * 100
    sections = ["The pipeline program and libdraftgate.so hold code from the following projects."]
    for title, file in sorted(files.items()):
        if not file.is_file():
            raise BuildError(f"the notice {file} is missing")
        sections.append(f"{rule}\n{title}\n{rule}\n\n{file.read_text(encoding='utf-8', errors='replace').strip()}")
    path.write_text("\n\n".join(sections) + "\n", encoding="utf-8")


class NativeParts(BuildHookInterface):  # type: ignore[misc]
    """Hatchling finds this class, and calls it around the building of a wheel."""

    arch = os.environ.get("DRAFTGATE_WHEEL_ARCH")

    def dependencies(self) -> list[str]:
        return [ZIG] if self.arch else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.arch and self.arch not in MACHINES:
            raise ValueError(f"DRAFTGATE_WHEEL_ARCH is {self.arch}, expected amd64 or arm64")
        self._scratch = tempfile.TemporaryDirectory()
        scratch = Path(self._scratch.name)
        package = scratch / "package"
        package.mkdir()
        try:
            self._build(scratch, package, build_data)
        except BuildError as error:
            if self.arch:
                raise
            (package / "not_built.txt").write_text(str(error), encoding="utf-8")
            self.app.display_warning(f"draftgate is built without the library that Sampler needs: {error}")
        if version == "editable":
            # An editable install imports the package from the checkout.
            shutil.copytree(package, Path(self.root, "src", "draftgate"), dirs_exist_ok=True)
        else:
            build_data["force_include"] |= {str(path): f"draftgate/{path.name}" for path in package.iterdir()}

    def _build(self, scratch: Path, package: Path, build_data: dict[str, Any]) -> None:
        toolchain = Toolchain(self.arch)
        toolchain.build_program(scratch / "pipeline")
        write_notices(
            package / "THIRD_PARTY_NOTICES.txt", toolchain.notice_files() | (zig_notice() if self.arch else {})
        )
        build_data["shared_scripts"][str(scratch / "pipeline")] = "pipeline"
        build_data["pure_python"] = False
        system = (
            f"manylinux_{GLIBC.replace('.', '_')}_{MACHINES[self.arch]}" if self.arch else f"linux_{platform.machine()}"
        )
        build_data["tag"] = f"py3-none-{system}"

        # Go writes a header of its own beside the library, which is not the public one.
        toolchain.build_library(scratch / "libdraftgate.so")
        shutil.move(scratch / "libdraftgate.so", package)
        shutil.copy(REPOSITORY / LIBRARY / "draftgate.h", package)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
