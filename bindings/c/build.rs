//! Names the shared library for the loader, and keeps it loaded: its thread and its exit handler outlast a `dlclose`.

fn main() {
    let arguments = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("macos") => "-install_name,@rpath/libtickline.dylib",
        _ => "-soname,libtickline.so,-z,nodelete",
    };
    println!("cargo::rustc-cdylib-link-arg=-Wl,{arguments}");
}
