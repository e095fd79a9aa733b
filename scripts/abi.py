"""Guards the C ABI.

abi.py check LIBRARY  compares an ELF library with the header, and the header with its record in tests/
abi.py record         adds what is new in the header to that record

The record has one fact a line. A compatible change only adds lines; any other needs a new ABI version.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def without_parameter_names(declaration: str) -> str:
    return re.sub(r"(?<=[ *])\w+(?=,|\)$)", "", declaration).replace(" ,", ",").replace(" )", ")")


def struct_facts(name: str, body: str) -> Iterator[str]:
    fields = [without_parameter_names(field.strip()) for field in body.split(";")[:-1]]
    for index, field in enumerate(fields):
        yield f"field {name} {index:02}: {field}"
    if not fields[0].endswith(" struct_size"):
        yield f"fixed {name}: {len(fields)} fields"


def describe(header: str) -> set[str]:
    """Returns what compiled programs rely on in a header written by cbindgen."""
    code = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.DOTALL)
    constants = re.findall(r"^#define (?!SHUNT_VERSION|SHUNT_DROP_REASONS)(\w+) +(\S.*)", code, flags=re.MULTILINE)
    facts = {f"constant {name}: {value.strip()}" for name, value in constants}

    code = re.sub(r"#ifdef __cplusplus.*?#endif|#[^\n]*", "", code, flags=re.DOTALL)
    code = re.sub(r"\bstruct ", "", " ".join(code.split())).replace("( ", "(")
    for declaration in re.findall(r"\s*((?:[^;{]|\{.*?\})+);", code):
        if struct := re.fullmatch(r"typedef .*\{(.*)\} (\w+)", declaration):
            facts.update(struct_facts(struct[2], struct[1]))
        elif declaration.startswith("typedef"):
            facts.add(without_parameter_names(declaration))
        elif function := re.fullmatch(r"(.*?)(\w+)(\(.*\))", without_parameter_names(declaration)):
            facts.add(f"function {function[2]}: {function[1]}{function[3]}")
        else:
            sys.exit(f"cannot describe: {declaration}")
    return facts


def abi_version(header: str) -> str:
    major, minor = re.findall(r'#define SHUNT_VERSION "(\d+)\.(\d+)', header)[0]
    return f"0.{minor}" if major == "0" else str(major)


def library_problems(library: str, facts: set[str], version: str) -> Iterator[str]:
    declared = {fact.split()[1].rstrip(":") for fact in facts if fact.startswith("function ")}
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    exported = {line.split()[-1] for line in symbols.splitlines()}
    yield from (f"declared but not exported: {name}" for name in sorted(declared - exported))
    yield from (f"exported but not declared: {name}" for name in sorted(exported - declared))

    dynamic = subprocess.check_output(["readelf", "--dynamic", library], text=True)
    if not re.search(rf"SONAME.*\[libshunt\.so\.{re.escape(version)}\]", dynamic):
        yield f"the SONAME is not libshunt.so.{version}"
    if "NODELETE" not in dynamic:
        yield "the library is not linked with -z nodelete"


def main(arguments: list[str]) -> str | None:
    header = (ROOT / "include/shunt.h").read_text()
    facts, version = describe(header), abi_version(header)
    record = ROOT / f"tests/abi-{version}.txt"
    recorded = set(record.read_text().splitlines()) if record.exists() else set()
    problems = [f"incompatible with {record.name}, which has: {fact}" for fact in sorted(recorded - facts)]
    match arguments:
        case ["check", library]:
            problems += [f"not recorded; run scripts/update-header: {fact}" for fact in sorted(facts - recorded)]
            problems += library_problems(library, facts, version)
        case ["record"]:
            if not problems:
                record.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
        case _:
            return __doc__
    return "\n".join(problems) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
