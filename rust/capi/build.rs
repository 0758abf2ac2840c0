//! Names the shared library, so that programs search for it instead of recording its path.

fn main() {
    let argument = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("linux") => "-Wl,-soname,libcascado.so",
        Ok("macos") => "-Wl,-install_name,@rpath/libcascado.dylib",
        _ => return,
    };
    println!("cargo::rustc-link-arg-cdylib={argument}");
    println!("cargo::rerun-if-changed=build.rs");
}
