"""Writes the package's cffi declarations from C headers: generate_ffi.py OUTPUT HEADER..."""

import re
import sys
from pathlib import Path

import cffi


def declarations(header: Path) -> str:
    """cffi has no preprocessor, and of the directives understands only the definition of a number."""
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header.read_text(encoding="utf-8"), flags=re.DOTALL)
    return re.sub(r"^#(?!define \w+ \d\w*$).*", "", text, flags=re.MULTILINE)


def main(output: str, *headers: str) -> None:
    ffi = cffi.FFI()
    for header in headers:
        ffi.cdef(declarations(Path(header)))
    ffi.set_source("shunt._ffi", None)
    ffi.emit_python_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
