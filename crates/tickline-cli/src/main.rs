//! The `tickline` command.

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array.00200"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static BEFORE_MAIN: extern "C" fn() = tickline_cli::before_main;

fn main() -> std::process::ExitCode {
    tickline_cli::run(std::env::args_os()).into()
}
