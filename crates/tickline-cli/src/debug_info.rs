//! Adds files, lines and inlined calls to native frames, where this machine has the debug information of their binary.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use addr2line::Loader;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ReadCache};
use tickline_format::{Binary, Frame};

/// Where distributions install debug information, by build id.
const DEBUG_FOLDER: &str = "/usr/lib/debug/.build-id";

struct Known {
    loader: Loader,
    frames: HashMap<u64, Vec<Arc<Frame>>>,
}

/// An export's threads share these, since the debug information of libc alone takes 60 MiB.
static BINARIES: LazyLock<Mutex<HashMap<Arc<Binary>, Option<Known>>>> = LazyLock::new(Mutex::default);

/// As a [`tickline_timeline::Resolver`].
pub(crate) fn resolve(frame: &Arc<Frame>) -> Vec<Arc<Frame>> {
    let resolved = frame.binary.as_ref().and_then(|binary| {
        let mut binaries = BINARIES.lock().unwrap_or_else(PoisonError::into_inner);
        let Known { loader, frames } = binaries.entry(Arc::clone(binary)).or_insert_with(|| load(binary)).as_mut()?;
        Some(frames.entry(frame.address).or_insert_with(|| look_up(loader, frame).unwrap_or_default()).clone())
    });
    resolved.filter(|frames| !frames.is_empty()).unwrap_or_else(|| vec![Arc::clone(frame)])
}

/// A file with another build id has other lines, so it is passed over.
fn load(binary: &Binary) -> Option<Known> {
    let (folder, name) = binary.build_id.split_at_checked(2).filter(|(_, name)| !name.is_empty())?;
    let separate = Path::new(DEBUG_FOLDER).join(folder).join(format!("{name}.debug"));
    let has_id = |path: &PathBuf| build_id(path).is_some_and(|id| id == *binary.build_id);
    let path = [separate, PathBuf::from(&*binary.path)].into_iter().find(has_id)?;
    Some(Known { loader: Loader::new(path).ok()?, frames: HashMap::new() })
}

fn build_id(path: &Path) -> Option<String> {
    // Opening a pipe would wait for its writer.
    let file = ReadCache::new(path.is_file().then(|| File::open(path).ok())??);
    let id = ElfFile64::<Endianness, _>::parse(&file).ok()?.build_id().ok()??;
    Some(id.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Outermost first.
fn look_up(loader: &Loader, recorded: &Frame) -> Option<Vec<Arc<Frame>>> {
    let (mut calls, mut frames) = (loader.find_frames(recorded.address).ok()?, Vec::new());
    while let Some(call) = calls.next().ok()? {
        let name = call.function.as_ref().and_then(|function| function.raw_name().ok());
        let location = call.location.as_ref();
        frames.push(Frame {
            function: name
                .map_or_else(|| Arc::clone(&recorded.function), |name| tickline_stacks::demangle(&name).into()),
            file: location.and_then(|location| location.file).unwrap_or_default().into(),
            line: location.and_then(|location| location.line).unwrap_or(0),
            ..recorded.clone()
        });
    }
    if frames.is_empty() {
        frames.push(recorded.clone());
    }
    // With line tables only, debug information has just the last part of a name.
    if let Some(name) = symbol(loader, recorded) {
        frames.last_mut()?.function = name;
    }
    Some(frames.into_iter().rev().map(Arc::new).collect())
}

/// A function that the process could not name is recorded as `FILE+0xSTART`.
fn symbol(loader: &Loader, recorded: &Frame) -> Option<Arc<str>> {
    let Some((_, start)) = recorded.function.rsplit_once("+0x") else { return Some(Arc::clone(&recorded.function)) };
    let start = u64::from_str_radix(start, 16).ok()?;
    let symbol = loader.find_symbol_info(start).filter(|symbol| symbol.address() == start)?;
    Some(tickline_stacks::demangle(symbol.name()).into())
}
