"""Fails if files import each other in a circle, or if a module that needs no `unsafe` does not forbid it."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SRC = Path(__file__).resolve().parents[1] / "src"
WITHOUT_CIRCLES = ["dispatch", "agent", "ffi"]
MAY_BE_UNSAFE = {"sync", "sys", "message", "ffi"}
FORBID = "#![forbid(unsafe_code)]"


def code_of(file: Path) -> str:
    """The text without comments, strings and the test modules at its end."""
    text = re.sub(r'"(?:\\.|[^"\\])*"|\'"\'|//.*', "", file.read_text(encoding="utf-8"))
    return re.split(r"^#\[cfg\(.*\btest\b.*\)\]\n(?:#.*\n)*mod \w+ \{", text, flags=re.MULTILINE)[0]


def expand(tree: str) -> Iterator[list[str]]:
    """`a::{b, c::d}` stands for the paths `a::b` and `a::c::d`."""
    if group := re.search(r"((?:\w+::)*)\{([^{}]*)\}", tree):
        members = ",".join(group[1] + member.strip() for member in group[2].split(",") if member.strip())
        yield from expand(tree[: group.start()] + members + tree[group.end() :])
    else:
        yield from (path.strip().split("::") for path in tree.split(","))


def paths_in(code: str) -> Iterator[list[str]]:
    """Every path that is imported, or written out where it is used."""
    imports = r"\buse ([^;]+);"
    for tree in re.findall(imports, code):
        yield from expand(re.sub(r" as \w+", "", tree))
    for path in re.findall(r"\b\w+(?:::\w+)+", re.sub(imports, "", code)):
        yield path.split("::")


def name_of(file: Path) -> list[str]:
    return [part for part in file.relative_to(SRC).with_suffix("").parts if part != "mod"]


def import_graph(module: str) -> dict[str, set[str]]:
    files = {"::".join(name_of(file)): code_of(file) for file in sorted((SRC / module).rglob("*.rs"))}

    def absolute(path: list[str], inside: str) -> list[str]:
        if path[0] == "crate":
            return path[1:]
        base = inside.split("::")
        if path[0] not in ("self", "super") and f"{inside}::{path[0]}" not in files:
            return []
        while path and path[0] in ("self", "super"):
            base, path = base[:-1] if path[0] == "super" else base, path[1:]
        return base + path

    def home_of(path: list[str]) -> str | None:
        """The file that defines an item, also where the path leads through a re-export."""
        length = next((length for length in range(len(path), 0, -1) if "::".join(path[:length]) in files), 0)
        file = "::".join(path[:length])
        if 0 < length < len(path):
            for tree in re.findall(r"\buse ([^;]+);", files[file]):
                for imported in expand(tree):
                    if imported[-1] == path[length] and absolute(imported, file) != path[: length + 1]:
                        return home_of(absolute(imported, file))
        return file or None

    graph = {}
    for file, code in files.items():
        # A re-export only passes a name on.
        used = paths_in(re.sub(r"\bpub(?:\(\w+\))? use [^;]+;", "", code))
        graph[file] = {home for path in used if (home := home_of(absolute(path, file))) and home != file}
    return graph


def faults() -> Iterator[str]:
    for module in WITHOUT_CIRCLES:
        try:
            graphlib.TopologicalSorter(import_graph(module)).prepare()
        except graphlib.CycleError as circle:
            yield "these files import each other in a circle: " + " -> ".join(reversed(circle.args[1]))
    shipped = re.sub(r"#\[cfg\((?:all\()?test\b.*\nmod \w+;", "", code_of(SRC / "lib.rs"))
    for module in re.findall(r"^(?:pub )?mod (\w+);", shipped, re.MULTILINE):
        root = SRC / module / "mod.rs" if (SRC / module / "mod.rs").exists() else SRC / f"{module}.rs"
        if module not in MAY_BE_UNSAFE and FORBID not in code_of(root):
            yield f"{root.relative_to(SRC.parent)} lacks {FORBID}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
