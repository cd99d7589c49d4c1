#!/usr/bin/env python3
"""Makes a wheel and a tarball in dist/, for glibc 2.17.

They are for this machine's architecture, and for each Rust target that is given as an argument.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "dist"
COMPLETIONS = {
    "bash": "bash-completion/completions/rlaunch",
    "fish": "fish/vendor_completions.d/rlaunch.fish",
    "zsh": "zsh/site-functions/_rlaunch",
}


def run(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def install_tools(directory: Path) -> None:
    venv.create(directory, with_pip=True)
    os.environ["PATH"] = f"{directory / 'bin'}{os.pathsep}{os.environ['PATH']}"
    run("pip", "install", "--quiet", "--requirement", ".release/requirements.txt")


def third_party_licences(packages: list[dict[str, Any]], target: str) -> str:
    """Those of the crates that are linked in. A text that several share stands once."""
    tree = run("cargo", "tree", "--edges=normal,no-proc-macro", "--prefix=none", "--target", target)
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    users: dict[str, list[str]] = {}
    for package in packages:
        if package["source"] and (package["name"], f"v{package['version']}") in linked:
            paths = sorted(Path(package["manifest_path"]).parent.iterdir())
            names = ("LICEN", "COPYING", "NOTICE")
            files = [path for path in paths if path.name.upper().startswith(names) and path.is_file()]
            for text in [file.read_text("utf-8") for file in files] or [package["license"]]:
                users.setdefault(text.strip(), []).append(f"{package['name']} {package['version']}")
    return "".join(f"== {', '.join(crates)} ==\n\n{text}\n\n" for text, crates in users.items())


def pack(name: str, binary: Path, native: Path) -> None:
    """The tarball is laid out as ~/.local is. `native` is a build that can run here."""
    texts = {path: run(native, "completions", shell) for shell, path in COMPLETIONS.items()}
    texts["man/man1/rlaunch.1"] = run(native, "--man")
    for path in (ROOT / "launcher").glob("LICENSE-*"):
        texts[f"doc/rlaunch/{path.name}"] = path.read_text("utf-8")
    with tempfile.TemporaryDirectory() as stage:
        top = Path(stage, name)
        (top / "bin").mkdir(parents=True)
        shutil.copy(binary, top / "bin")
        for place, text in texts.items():
            (top / "share" / place).parent.mkdir(parents=True, exist_ok=True)
            (top / "share" / place).write_text(text, "utf-8")
        run("tar", "-czf", DIST / f"{name}.tar.gz", "--owner=0", "--group=0", "-C", stage, name)


def main() -> None:
    native = f"{platform.machine()}-unknown-linux-gnu"
    os.umask(0o022)
    for target in dict.fromkeys([native, *sys.argv[1:]]):
        listing = run("cargo", "metadata", "--locked", "--format-version=1", "--filter-platform", target)
        metadata = json.loads(listing)
        builds = Path(metadata["target_directory"])
        if target == native:
            install_tools(builds / "release-tools")
        licences = third_party_licences(metadata["packages"], target)
        (ROOT / "launcher/LICENSE-THIRD-PARTY").write_text(licences, "utf-8")
        portable = ["--zig", "--compatibility=manylinux2014", "--target", target]
        run("maturin", "build", "--release", "--locked", "-m", "launcher/Cargo.toml", "-o", DIST, *portable)
        version = next(it["version"] for it in metadata["packages"] if it["name"] == "rlaunch")
        binary, own = (builds / it / "release/rlaunch" for it in (target, native))
        pack(f"rlaunch-{version}-{target}", binary, own)
    print(*sorted(DIST.iterdir()), sep="\n")


if __name__ == "__main__":
    main()
