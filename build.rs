//! With the `abi-check` feature, generates the C header and compiles the C half of `tests/abi.rs`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Stable Rust lets only a build script ask which sanitizers instrument the crate.
    for sanitizer in std::env::var("CARGO_CFG_SANITIZE").unwrap_or_default().split(',') {
        match sanitizer {
            "address" => println!("cargo::rustc-cfg=instrumented_for_addresses"),
            "thread" => println!("cargo::rustc-cfg=instrumented_for_threads"),
            _ => {}
        }
    }
    #[cfg(feature = "abi-check")]
    {
        let out_dir = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
        generate_header(&out_dir);
        compile_abi_test(&out_dir);
    }
}

#[cfg(feature = "abi-check")]
fn generate_header(out_dir: &std::path::Path) {
    println!("cargo::rerun-if-changed=src/ffi");
    println!("cargo::rerun-if-changed=cbindgen.toml");
    let mut config = cbindgen::Config::from_file("cbindgen.toml").expect("cbindgen.toml is valid");
    let version = env!("CARGO_PKG_VERSION");
    config.after_includes = Some(format!("\n/** The version of this header. */\n#define SHUNT_VERSION \"{version}\""));
    let header = cbindgen::Builder::new().with_config(config).with_src("src/ffi/mod.rs").generate();
    header.expect("src/ffi parses").write_to_file(out_dir.join("shunt.h"));
}

/// Only the test names the archive, so it stays out of the library.
#[cfg(feature = "abi-check")]
fn compile_abi_test(out_dir: &std::path::Path) {
    println!("cargo::rerun-if-changed=tests/abi.c");
    println!("cargo::rerun-if-changed=include/shunt.h");
    println!("cargo::rustc-link-search=native={}", out_dir.display());
    let mut build = cc::Build::new();
    build.file("tests/abi.c").include("include").std("c99").flag("-Wpedantic").flag("-Wpadded");
    // A stale header must fail the test, which then cannot link, but not the build that generates its replacement.
    if let Err(error) = build.warnings_into_errors(true).cargo_metadata(false).try_compile("abi_test") {
        let _ = std::fs::remove_file(out_dir.join("libabi_test.a"));
        println!("cargo::warning=tests/abi.c does not compile against include/shunt.h: {error}");
    }
}
