"""The JIT libraries of NVIDIA's drivers, as Debian and conda-forge package them. Nothing is installed."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"


@dataclass(frozen=True)
class Branch:
    number: int
    simulated_gpu: str  # What it assembles for where there is no real GPU.
    package: str
    debian_suite: str = ""  # Else the package is conda-forge's.


BRANCHES = {
    f"R{branch.number}": branch
    for branch in [
        Branch(418, "sm_53", "libnvidia-tesla-418-ptxjitcompiler1", "bullseye"),
        Branch(450, "sm_70", "libnvidia-tesla-450-ptxjitcompiler1", "bullseye"),
        Branch(460, "sm_75", "libnvidia-tesla-460-ptxjitcompiler1", "bullseye"),
        Branch(470, "sm_86", "libnvidia-tesla-470-ptxjitcompiler1", "bookworm"),
        Branch(525, "sm_90", "libnvidia-tesla-ptxjitcompiler1", "bookworm"),
        Branch(535, "sm_90", "libnvidia-tesla-535-ptxjitcompiler1", "trixie"),
        Branch(550, "sm_90", "libnvidia-ptxjitcompiler1", "trixie"),
        Branch(575, "sm_90", "cuda-compat-impl=575"),
        Branch(595, "sm_120", "cuda-compat-impl=595"),
    ]
}


def find(branch, folder):
    files = folder.rglob(f"libnvidia-ptxjitcompiler.so.{branch.number}.*")
    return max((file for file in files if file.is_file()), default=None)


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode:
        raise OSError(f"{command[0]} failed:\n{done.stdout}")


def unpack_from_debian(branch, scratch, mirror):
    """apt gets lists of its own, so it needs neither root nor non-free among the machine's sources."""
    (scratch / "lists/partial").mkdir(parents=True)
    sources = scratch / "sources.list"
    sources.write_text(f"deb [signed-by={DEBIAN_KEYS}] {mirror} {branch.debian_suite} non-free\n")
    places = {
        "Dir::Etc::SourceList": sources,
        "Dir::Etc::SourceParts": "/dev/null",
        "Dir::State::Lists": scratch / "lists",
        "Dir::Cache": scratch,
    }
    options = [f"--option={name}={place}" for name, place in places.items()]
    run("apt-get", *options, "update")
    run("apt-get", *options, "download", f"{branch.package}/{branch.debian_suite}", cwd=scratch)
    (package,) = scratch.glob("*.deb")
    run("dpkg-deb", "--extract", package, scratch / "files")


def unpack_from_conda(branch, scratch):
    conda = shutil.which("micromamba") or shutil.which("conda")
    if not conda:
        raise OSError("it comes from conda-forge, and neither micromamba nor conda is on PATH")
    options = ["--yes", "--no-deps", "--override-channels", "--channel=conda-forge"]
    run(conda, "create", *options, "--prefix", scratch / "files", branch.package)


def fetch(branch, folder, mirror):
    """Returns the library's path in `folder`, which may have it already."""
    if not find(branch, folder):
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            if branch.debian_suite:
                unpack_from_debian(branch, scratch, mirror)
            else:
                unpack_from_conda(branch, scratch)
            library = find(branch, scratch)
            if not library:
                raise OSError(f"{branch.package} no longer holds that branch")
            folder.mkdir(parents=True, exist_ok=True)
            Path(shutil.copy(library, folder / "partial")).rename(folder / library.name)
    return find(branch, folder)
