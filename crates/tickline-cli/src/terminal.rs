//! What the command prints.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tickline_timeline::{Timeline, printable};

/// The result, on standard output. A reader that has seen enough is no error.
pub(crate) fn print(result: impl Display) -> anyhow::Result<()> {
    match std::io::stdout().write_all(result.to_string().as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// One line on standard error.
pub(crate) fn note(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "tickline: {}", printable(&message.to_string()));
}

pub(crate) fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
}

/// For a walk. The bar is drawn only on a terminal, and goes when this is dropped.
pub(crate) fn progress(timeline: &Timeline) -> impl FnMut(u64) + use<> {
    let style =
        ProgressStyle::with_template("reading {wide_bar} {percent}%, {eta} left").expect("the template is valid");
    let bar = ProgressBar::new(timeline.bytes()).with_style(style).with_finish(ProgressFinish::AndClear);
    move |bytes| bar.set_position(bytes)
}
