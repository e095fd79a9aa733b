"""Usage: conda_unpack.py SPEC FOLDER. Unpacks one conda-forge package, without its dependencies."""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

import rattler


async def unpack(spec: str, folder: Path) -> None:
    platforms = [rattler.Platform.current(), rattler.Platform("noarch")]
    found = await rattler.Gateway().query(["conda-forge"], platforms, [spec], recursive=False)
    records = [record for per_platform in found for record in per_platform]
    if not records:
        sys.exit(f"conda-forge has no {spec}")
    # Installing into a prefix removes the packages that were there before, so each gets a prefix of its own.
    with tempfile.TemporaryDirectory() as prefix:
        await rattler.install(records[-1:], prefix, show_progress=False)
        shutil.copytree(prefix, folder, ignore=shutil.ignore_patterns("doc"), dirs_exist_ok=True)


if __name__ == "__main__":
    asyncio.run(unpack(sys.argv[1], Path(sys.argv[2])))
