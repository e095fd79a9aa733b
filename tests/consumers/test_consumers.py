"""Builds and runs programs outside the checkout, in each way that a project can get Shunt."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONSUMER = ROOT / "tests/consumers"
HELLO = {"C": ROOT / "cpp_examples/hello.c", "CXX": ROOT / "cpp_examples/hello.cpp"}
LIBRARY_FILES = ["CMakeLists.txt", "Cargo.*", "build.rs", "LICENSE-*", "cmake/*", "include/**/*", "src/**/*"]
# One small debug build of the dependencies serves every test, and every later run.
QUICK_CARGO = [f"-DSHUNT_CARGO_TARGET_DIR={ROOT}/target/consumers", "-DSHUNT_CARGO_ENV=CARGO_PROFILE_DEV_DEBUG=0"]


def run(*command: str | Path, cwd: Path | None = None, status: int = 0, env: dict[str, str] | None = None) -> str:
    merged = os.environ | (env or {})
    done = subprocess.run(command, cwd=cwd, env=merged, capture_output=True, text=True, timeout=600, check=False)
    if done.returncode != status:
        raise AssertionError(f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def snapshot(folder: Path, pattern: str = "*") -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob(pattern) if path.is_file()}


def copy_library(folder: Path) -> Path:
    """Makes a read-only copy of what the library needs. Examples and tests are left out, so building them fails."""
    for file in (path for pattern in LIBRARY_FILES for path in ROOT.glob(pattern) if path.is_file()):
        copy = folder / file.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    run("chmod", "-R", "a-w", folder)
    return folder


class ConsumerTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="shunt consumer ")
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)
        self.build = self.scratch / "build"
        self.env = {"CFLAGS": "", "CXXFLAGS": ""}

    def need(self, *programs: str) -> None:
        if missing := [program for program in programs if not shutil.which(program)]:
            give_up = self.fail if os.environ.get("SHUNT_NO_SKIP") else self.skipTest
            give_up(f"needs {', '.join(missing)}")

    def build_consumer(self, generator: str, language: str, standard: int, *options: str) -> None:
        program = [f"-DLANGUAGE={language}", f"-DSTANDARD={standard}", f"-DSOURCE={HELLO[language]}"]
        run("cmake", "-S", CONSUMER, "-B", self.build, "-G", generator, *program, *options, env=self.env)
        run("cmake", "--build", self.build, env=self.env)

    def check_programs(self, folder: Path) -> None:
        for name, shared in [("with_shared", True), ("with_static", False)]:
            self.assertIn("hello", run(folder / name, env=self.env).lower())
            self.assertEqual(b"libshunt.so." in (folder / name).read_bytes(), shared)


class FromSource(ConsumerTest):
    def check_second_build_does_nothing(self) -> None:
        before = snapshot(self.build, "with_*") | snapshot(self.build, "*.o")
        self.assertNotIn("Compiling", run("cmake", "--build", self.build))
        self.assertEqual(snapshot(self.build, "with_*") | snapshot(self.build, "*.o"), before)

    def test_add_subdirectory_in_a_cargo_workspace_cpp17_multi_config(self) -> None:
        # The project has Rust of its own, and so the copy lies inside a Cargo workspace.
        (self.scratch / "Cargo.toml").write_text("[workspace]\nmembers = []\n")
        source = copy_library(self.scratch / "source")
        before = snapshot(source)
        options = [f"-DSUBDIRECTORY={source}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *QUICK_CARGO]
        self.build_consumer("Ninja Multi-Config", "CXX", 17, *options)
        self.check_programs(self.build / "Debug")
        self.check_second_build_does_nothing()
        self.assertEqual(snapshot(source), before)

        commands = [entry["command"] for entry in json.loads((self.build / "compile_commands.json").read_text())]
        (debug,) = (command for command in commands if "/Debug/" in command)
        flags = {word for word in shlex.split(debug) if re.match("-(?!I|DCMAKE)", word)}
        self.assertEqual(flags, {"-g", "-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-o", "-c"})

    def test_fetch_content_c99_makefiles(self) -> None:
        self.need("git", "make")
        source = copy_library(self.scratch / "source")
        repository = self.scratch / "shunt.git"
        run("git", "init", "--bare", "--initial-branch=main", repository)
        git = ["git", f"--git-dir={repository}", "--work-tree=.", "-c", "user.name=test", "-c", "user.email=test"]
        run(*git, "add", ".", cwd=source)
        run(*git, "commit", "--no-gpg-sign", "--message=test", cwd=source)
        options = [f"-DGIT_URL={repository.as_uri()}", "-DCMAKE_BUILD_TYPE=Debug", *QUICK_CARGO]
        self.build_consumer("Unix Makefiles", "C", 99, *options)
        self.check_programs(self.build)
        self.check_second_build_does_nothing()

    def configure_with_cargo(self, cargo: Path) -> str:
        return run("cmake", "-S", ROOT, "-B", self.build, "-G", "Ninja", f"-DSHUNT_CARGO={cargo}", status=1)

    def test_missing_cargo_is_explained_in_one_line(self) -> None:
        self.assertRegex(self.configure_with_cargo(self.scratch / "cargo"), "needs Rust .* no cargo: see .*rustup")

    def test_old_cargo_is_explained_in_one_line(self) -> None:
        cargo = self.scratch / "cargo"
        cargo.write_text("#!/bin/sh\necho cargo 1.60.0\n")
        cargo.chmod(0o755)
        self.assertRegex(self.configure_with_cargo(cargo), "needs Rust .* cargo is 1.60.0: run rustup update")

    def configure_with_toolchain(self, text: str) -> str:
        toolchain = self.scratch / "toolchain.cmake"
        toolchain.write_text(f"set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)\n{text}\n")
        command = ["cmake", "-S", ROOT, "-B", self.build, "-G", "Ninja", "--toolchain", toolchain]
        return " ".join(run(*map(str, command), status=1, env=self.env).split())

    def test_unknown_system_fails_at_configure_time(self) -> None:
        answer = self.configure_with_toolchain("set(CMAKE_SYSTEM_NAME Generic)\nset(CMAKE_C_FLAGS_INIT -U__linux__)")
        self.assertIn("knows no Rust target for Generic", answer)

    def test_missing_rust_target_fails_at_configure_time(self) -> None:
        toolchain = "set(CMAKE_SYSTEM_NAME Linux)\nset(SHUNT_RUST_TARGET m68k-unknown-linux-gnu CACHE STRING target)"
        self.assertIn("rustup target add m68k-unknown-linux-gnu", self.configure_with_toolchain(toolchain))

    def test_failing_linker_fails_at_configure_time(self) -> None:
        toolchain = "set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_SHARED_LINKER_FLAGS_INIT -labsent)"
        self.assertRegex(self.configure_with_toolchain(toolchain), "cannot link for .*-labsent")


class Installed(ConsumerTest):
    """The prefix has been moved, the source and build trees are deleted, and Rust cannot be run."""

    home: Path
    prefix: Path

    @classmethod
    def setUpClass(cls) -> None:
        home = tempfile.TemporaryDirectory(prefix="shunt-installed-")
        cls.addClassCleanup(home.cleanup)
        cls.home = Path(home.name)
        with tempfile.TemporaryDirectory() as trees:
            source, build = copy_library(Path(trees, "source")), Path(trees, "build")
            options = [f"-DSHUNT_BUILD_{part}=OFF" for part in ["EXAMPLES", "BENCH", "TESTS"]]
            options += ["-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_INSTALL_LIBDIR=lib", *QUICK_CARGO]
            run("cmake", "-S", source, "-B", build, "-G", "Ninja", *options)
            run("cmake", "--build", build)
            run("cmake", "--install", build, "--prefix", cls.home / "first")
            run("cpack", "-B", cls.home, cwd=build)
        cls.prefix = (cls.home / "first").rename(cls.home / "moved")

        # Rust may share a folder with the compilers, so it is shadowed rather than dropped from the PATH.
        for tool in ["cargo", "rustc"]:
            (cls.home / tool).symlink_to(shutil.which("false") or "")

    def setUp(self) -> None:
        super().setUp()
        self.env["PATH"] = f"{self.home}{os.pathsep}{os.environ['PATH']}"

    def use_pkg_config(self) -> None:
        self.need("pkg-config")
        self.env |= {"PKG_CONFIG_PATH": f"{self.prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{self.prefix}/lib"}

    def check_examples_build_against(self, prefix: Path) -> None:
        examples = shutil.copytree(ROOT / "cpp_examples", self.scratch / "examples")
        run("cmake", "-S", examples, "-B", self.build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", env=self.env)
        run("cmake", "--build", self.build, "--target", "hello", "hello_c", env=self.env)
        run("ctest", "--test-dir", self.build, "--no-tests=error", "--tests-regex", "hello")

    def test_find_package_c99(self) -> None:
        self.build_consumer("Ninja", "C", 99, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.check_programs(self.build)

    def test_find_package_cpp23(self) -> None:
        self.build_consumer("Ninja", "CXX", 23, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.check_programs(self.build)

    def check_pkg_config(self, compiler: str, language: str, standard: str) -> None:
        self.need(compiler)
        self.use_pkg_config()

        def flags(*query: str) -> list[str]:
            return shlex.split(run("pkg-config", *query, "shunt", env=self.env))

        program = self.scratch / "program.o"
        strict = [f"-std={standard}", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
        run(compiler, *strict, *flags("--cflags"), "-c", HELLO[language], "-o", program)
        run(compiler, program, *flags("--libs"), "-o", self.scratch / "with_shared")
        static = [flag.replace("-lshunt", "-l:libshunt.a") for flag in flags("--libs", "--static")]
        run(compiler, program, *static, "-o", self.scratch / "with_static")
        self.check_programs(self.scratch)

    def test_pkg_config_c99_clang(self) -> None:
        self.check_pkg_config("clang", "C", "c99")

    def test_pkg_config_cpp20_clang(self) -> None:
        self.check_pkg_config("clang++", "CXX", "c++20")

    def test_pkg_config_fully_static(self) -> None:
        self.use_pkg_config()
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", "--static", "shunt", env=self.env))
        for compiler, language in [("cc", "C"), ("c++", "CXX")]:
            run(compiler, "-static", HELLO[language], *flags, "-o", self.scratch / "program")
            self.assertIn("hello", run(self.scratch / "program").lower())

    def test_tarball(self) -> None:
        (tarball,) = self.home.glob("*.tar.gz")
        run("tar", "-xf", tarball, "--strip-components=1", cwd=self.scratch)
        self.check_examples_build_against(self.scratch)

    def test_deb(self) -> None:
        self.need("dpkg-shlibdeps", "file")
        (package,) = self.home.glob("*.deb")
        self.assertIn("libc6", run("dpkg-deb", "--field", package, "Depends"))
        run("dpkg-deb", "--extract", package, self.scratch)
        self.check_examples_build_against(self.scratch / "usr")

    def test_go(self) -> None:
        self.need("go")
        # Go's cache would remember the flags of an earlier prefix, unless the package is in a new place too.
        example = shutil.copytree(ROOT / "bindings/go", self.scratch / "go")
        self.use_pkg_config()
        run("go", "vet", cwd=example, env=self.env)
        self.assertEqual(run("go", "run", ".", cwd=example, env=self.env), "received=1000 sum=333833500\n")
