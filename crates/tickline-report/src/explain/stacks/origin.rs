//! Tells whose code a frame is, and recognises a few kinds of work by their frames.

use std::sync::Arc;

use tickline_format::{Frame, ThreadStack};

use super::CallPath;

/// The later, the more a user wants to hear of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// A language's standard library, the C library, or Tickline.
    Runtime,
    Package,
    Own,
}

const RUNTIME_PREFIXES: [&str; 7] = ["std::", "core::", "alloc::", "tickline::", "__", "_start", "[unknown"];
const RUNTIME_FOLDERS: [&str; 5] = ["/lib/python3", "/lib64/python3", "/rustc/", "/rustlib/", "/include/c++/"];
const PACKAGE_FOLDERS: [&str; 3] = ["-packages/", "/registry/src/", "/git/checkouts/"];
/// Without debug information, only its name tells a crate from the user's.
const PACKAGE_PREFIXES: [&str; 7] = ["tokio::", "parking_lot", "crossbeam", "rayon", "serde", "tracing", "hashbrown::"];

/// The end of a file's path, that of a function's name, and whose they are. The same files also launch what they have compiled.
const COMPILERS: [(&str, &str, &str); 6] = [
    ("/torch/__init__.py", "compile", "torch.compile"),
    ("/triton/compiler/compiler.py", "compile", "Triton"),
    ("/triton/runtime/build.py", "_build", "Triton"),
    ("/torch/_dynamo/convert_frame.py", "_compile", "torch.compile"),
    ("/torch/_inductor/compile_fx.py", "compile_fx", "torch.compile"),
    ("/torch/_inductor/compile_fx.py", "compile_fx_inner", "torch.compile"),
];

impl Origin {
    pub(super) fn of(frame: &Frame) -> Self {
        let binary = frame.binary.as_ref().map_or("", |binary| &binary.path);
        let is_in =
            |folders: &[&str]| folders.iter().any(|folder| frame.file.contains(folder) || binary.contains(folder));
        let name = frame.function.trim_start_matches(['<', '&']);
        let is_named =
            |prefixes: &[&str]| frame.binary.is_some() && prefixes.iter().any(|prefix| name.starts_with(prefix));
        let is_c_library = frame.binary.as_ref().is_some_and(|binary| binary.is_c_library());
        if is_c_library || is_named(&RUNTIME_PREFIXES) || is_in(&["-packages/tickline/", "<frozen "]) {
            Self::Runtime
        } else if is_in(&PACKAGE_FOLDERS) || is_named(&PACKAGE_PREFIXES) || is_launcher(frame) {
            Self::Package
        } else if is_in(&RUNTIME_FOLDERS) {
            Self::Runtime
        } else {
            Self::Own
        }
    }
}

/// The script that pip installs for a command, or the line that starts a child of `multiprocessing`. It is under every stack.
fn is_launcher(frame: &Frame) -> bool {
    let is_command = frame.file.contains("/bin/") && !frame.file.ends_with(".py");
    &*frame.function == "<module>" && (is_command || &*frame.file == "<string>")
}

/// The compiler that a stack runs through, if any.
pub(super) fn compiler(stack: &ThreadStack) -> Option<&'static str> {
    let of = |frame: &Arc<Frame>| {
        COMPILERS.iter().find(|(file, function, _)| frame.file.ends_with(file) && frame.function.ends_with(function))
    };
    stack.frames.iter().find_map(of).map(|&(.., name)| name)
}

/// Of the frames of a stack, the innermost of those that rank highest here is the one to name.
pub(super) fn interest(frame: &Frame) -> (Origin, bool, bool) {
    (Origin::of(frame), frame.binary.is_none(), !is_comprehension(frame))
}

/// Python makes a function of each, which its author thinks of as a part of the one around it.
fn is_comprehension(frame: &Frame) -> bool {
    ["<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"].iter().any(|name| frame.function.ends_with(name))
}

impl CallPath {
    /// Whether it ends where asyncio or uvloop waits for events.
    pub(super) fn is_in_selector(&self) -> bool {
        let last = self.frames().iter().rfind(|frame| frame.binary.is_none());
        last.is_some_and(|frame| ["/selectors.py", "/asyncio/runners.py"].iter().any(|file| frame.file.ends_with(file)))
    }

    /// Whoever takes a child's output waits for a pipe, or sleeps between looks at it.
    pub(super) fn runs_child(&self) -> bool {
        let is_so = |frame: &Arc<Frame>| {
            frame.file.ends_with("/subprocess.py") || frame.function.contains("std::process::Command")
        };
        self.frames().iter().any(is_so)
    }
}
