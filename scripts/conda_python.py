"""Usage: conda_python.py VERSION FOLDER. Installs that Python from conda-forge."""

import asyncio
import sys

import rattler


async def install(version: str, folder: str) -> None:
    # Later versions also come without the GIL.
    specs = [f"python {version}.*", f"python_abi {version}.* *_cp{version.replace('.', '')}"]
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2]))
