//! Builds the Python, C and device cases.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::programs::{HERE, target};

fn run(command: &mut Command) {
    assert!(command.current_dir(HERE).status().expect("the tool is installed").success(), "{command:?} failed");
}

/// The folder with the C programs and the floor's library.
static C: LazyLock<PathBuf> = LazyLock::new(|| {
    let (folder, libraries) = (target("."), target("..").join("release"));
    run(Command::new(env!("CARGO")).args([
        "build",
        "-q",
        "--release",
        "-p",
        "tickline-c",
        "--manifest-path=../Cargo.toml",
    ]));
    let compile = |name: &str, flags: &[&std::ffi::OsStr]| {
        run(Command::new("cc")
            .args(["-O2", "-I../bindings/c/include", "c_cases.c", "-o"])
            .arg(folder.join(name))
            .args(flags));
    };
    compile("floor.so", &["-DFLOOR_ONLY", "-shared", "-fPIC"].map(AsRef::as_ref));
    compile("c_static", &[libraries.join("libtickline.a").as_ref(), "-lm".as_ref()]);
    compile(
        "c_shared",
        &[libraries.join("libtickline.so").as_ref(), format!("-Wl,-rpath,{}", libraries.display()).as_ref()],
    );
    folder
});

/// An interpreter with the package and its peers. It sees the packages of the `python3` on the path, such as torch.
static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
    let environment = target(".").join("python");
    run(Command::new("python3").args(["-m", "venv", "--system-site-packages"]).arg(&environment));
    let mut pip = Command::new(environment.join("bin/pip"));
    run(pip.args([
        "install",
        "-q",
        "--disable-pip-version-check",
        "../bindings/python",
        "py-spy",
        "viztracer",
        "opentelemetry-sdk",
    ]));
    environment.join("bin/python")
});

/// The command for a case, if it is one of these. The case's name is to follow.
pub fn command(case: &str) -> Option<Command> {
    let mut command = match case.rsplit(' ').next()? {
        "c_static" => Command::new(C.join("c_static")),
        "c_shared" | "c_off" => Command::new(C.join("c_shared")),
        "device_span" | "device_off" | "transfer" => {
            let (driver, folder) = ("../crates/tickline-cli/tests/simulated/nvidia.c", target("."));
            run(Command::new("cc").args(["-O2", "-shared", "-fPIC", driver, "-o"]).arg(folder.join("libcuda.so.1")));
            let mut command = Command::new("env");
            command.arg(format!("LD_LIBRARY_PATH={}", folder.display())).arg(folder.join("release/device_cases"));
            command
        }
        case if case.starts_with("python") => {
            let mut python = Command::new(&*PYTHON);
            python.arg(format!("{HERE}/python_cases.py")).arg(C.join("floor.so"));
            python
        }
        _ => return None,
    };
    command.env_clear().stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::null());
    Some(command)
}

/// Runs a script of `stacks/`, which prints its own tables. It is given one of the programs here.
pub fn run_stacks_script(script: &str, program: &str) {
    run(Command::new(&*PYTHON).arg(format!("stacks/{script}")).arg(target(".").join("release").join(program)));
}

/// Runs a script that needs only the package and its command, and prints its own tables.
pub fn run_script(script: &str) {
    run(Command::new(&*PYTHON).arg(script));
}

pub fn has_peer(peer: &str) -> bool {
    peer != "torch" || Command::new(&*PYTHON).args(["-c", "import torch"]).output().is_ok_and(|it| it.status.success())
}
