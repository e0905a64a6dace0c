"""Formats and checks the sources; `./dev format` and `./dev lint` call it."""

import argparse
import functools
import hashlib
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"](?:netfold/)?([^>"]+)[>"]', re.MULTILINE)
CPP, PYTHON = (".cc", ".h"), (".py", ".pyi")


def all_files() -> list[Path]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def run(command: list[str], files: list[Path], suffixes: tuple[str, ...]) -> bool:
    """Runs `command` on the files with those suffixes, and tells whether it passed."""
    chosen = [file for file in files if file.suffix in suffixes]
    return not chosen or subprocess.call([*command, *chosen], cwd=ROOT) == 0


@functools.cache
def includes(file: Path) -> list[Path]:
    """The project's own headers that `file` includes."""
    folders = [file.parent, ROOT, ROOT / "tests", ROOT / "examples"]
    candidates = [folder / name for name in INCLUDE.findall(file.read_text()) for folder in folders]
    return [path.resolve() for path in candidates if path.is_file()]


def fingerprint(source: Path) -> str:
    """A hash of `source`, of every header of ours that it reaches, and of the tools' settings."""
    reached, queue = {source}, [source]
    for file in queue:
        queue += set(includes(file)) - reached
        reached.update(queue)
    digest = hashlib.sha256()
    for file in [
        ROOT / ".clang-tidy",
        *sorted(ROOT.glob("tools/*-packages.txt")),
        *sorted(reached),
    ]:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def tidy(files: list[Path], build: Path, stamps: Path, jobs: int) -> bool:
    """Runs clang-tidy on the sources that have changed since they last passed."""
    entries = json.loads((build / "compile_commands.json").read_text())
    entries = [entry for entry in entries if Path(entry["file"]) in files]
    pending = {Path(entry["file"]): entry["command"] for entry in entries}
    pending = {
        source: command
        for source, command in pending.items()
        if not (stamps / fingerprint(source)).exists()
    }
    # Clang's precompiled headers cut the time of a LibTorch source to a tenth.
    headers = set(re.findall(r"-include-pch -Xclang (\S+)", " ".join(pending.values())))
    targets = [str(Path(header).relative_to(build)) for header in headers]
    if targets:
        subprocess.check_call(["ninja", "-C", build, "-j", str(jobs), *targets])
    stamps.mkdir(parents=True, exist_ok=True)

    def check(source: Path) -> bool:
        stamp = stamps / fingerprint(source)
        command = ["clang-tidy", "--quiet", "-p", build, source]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode == 0:
            stamp.touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(check, pending)))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["check", "format"])
    parser.add_argument("files", nargs="*", type=Path, help="files or folders; all by default")
    parser.add_argument("--build", type=Path, help="the build tree")
    parser.add_argument("--stamps", type=Path, help="where passes are remembered")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_intermixed_args()
    for path in args.files:
        if not path.exists():
            parser.error(f"{path} does not exist")
    wanted = [path.resolve() for path in args.files] or [ROOT]
    files = [file for file in all_files() if any(map(file.is_relative_to, wanted))]

    if args.action == "format":
        passed = [
            run(["clang-format", "-i"], files, CPP),
            run(["ruff", "check", "--quiet", "--select=I", "--fix"], files, PYTHON),
            run(["ruff", "format", "--quiet"], files, PYTHON),
        ]
        return all(passed)

    package = ROOT / "python/netfold"
    typed = any(file.is_relative_to(package) for file in files)
    passed = [
        run(["clang-format", "--dry-run", "--Werror"], files, CPP),
        run(["ruff", "format", "--quiet", "--check"], files, PYTHON),
        run(["ruff", "check", "--quiet"], files, PYTHON),
        not typed or subprocess.call(["mypy", package], cwd=ROOT) == 0,
        tidy(files, args.build, args.stamps, args.jobs),
    ]
    return all(passed)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
