//! With the `abi-check` feature, generates the C header and compiles the C half of `tests/abi.rs`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "abi-check")]
    {
        generate_header();
    }
}

#[cfg(feature = "abi-check")]
fn generate_header() {
    println!("cargo::rerun-if-changed=src/ffi");
    println!("cargo::rerun-if-changed=cbindgen.toml");
    let mut config = cbindgen::Config::from_file("cbindgen.toml").expect("cbindgen.toml is valid");
    let version = env!("CARGO_PKG_VERSION");
    config.after_includes =
        Some(format!("\n/** The version of this header. */\n#define SHUNT_VERSION \"{version}\""));
    let header = cbindgen::Builder::new().with_config(config).with_src("src/ffi/mod.rs").generate();
    let out_dir = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    header.expect("src/ffi parses").write_to_file(out_dir.join("shunt.h"));
}
