//! The header is checked in, so that the library builds without its generator.

use std::path::Path;

#[test]
fn the_header_is_what_the_source_generates() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let macros = std::fs::read_to_string(root.join("src/macros.h")).unwrap();
    let config = cbindgen::Config {
        language: cbindgen::Language::C,
        header: Some(
            "/* Tickline for C and C++, with GCC or Clang. Generated from the Rust source; do not edit.\n * Every pointer may be \
             null, and text need not be UTF-8. */\n#ifndef TICKLINE_H\n#define TICKLINE_H"
                .into(),
        ),
        trailer: Some(format!("\n{macros}\n#endif\n")),
        sys_includes: ["stdbool.h", "stddef.h", "stdint.h"].map(String::from).into(),
        no_includes: true,
        cpp_compat: true,
        usize_is_size_t: true,
        line_length: 120,
        documentation_style: cbindgen::DocumentationStyle::C99,
        ..Default::default()
    };
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut generated);
    let path = root.join("include/tickline.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == generated, "renew it with UPDATE_HEADER=1 cargo test -p tickline-c");
}
