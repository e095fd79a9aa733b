//! Generates the declarations of the C ABI, and their Python forms, from the header.

use std::env::{var, var_os};
use std::path::Path;
use std::process::Command;

const HEADER: &str = "../../../include/shunt.h";

fn main() {
    println!("cargo::rerun-if-changed=generate.py");
    println!("cargo::rerun-if-changed={HEADER}");
    let output = Path::new(&var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("generated.rs");
    let python = var_os("SHUNT_PYTHON").unwrap_or("python3".into());
    let status = Command::new(python).args(["-B", "generate.py", HEADER]).arg(output).status();
    assert!(status.expect("Python runs").success(), "generate.py has failed");

    // The library is beside the module, and the interpreter brings its own symbols.
    let is_apple = var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple");
    let flags = if is_apple { "-rpath,@loader_path,-undefined,dynamic_lookup" } else { "-rpath,$ORIGIN" };
    println!("cargo::rustc-link-arg=-Wl,{flags}");
    println!("cargo::rustc-link-lib=dylib=shunt");
}
