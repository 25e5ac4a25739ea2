//! The `tickline` command.

fn main() -> std::process::ExitCode {
    tickline_cli::run(std::env::args_os()).into()
}
