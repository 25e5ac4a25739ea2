//! The JSON file: reading it as people write it, creating it, and setting `enable` back to 0.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use jsonc_parser::ast::{Object, ObjectProp, Value};
use jsonc_parser::common::Ranged;
use tickline_files::{AtomicFile, Descriptor};

use super::table;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, PartialEq)]
pub(crate) enum Contents {
    /// Normal for a moment, while an editor or Kubernetes swaps the file.
    Missing,
    Unreadable(String),
    Bytes(Vec<u8>),
}

impl Contents {
    /// Opens the path anew each time, since a ConfigMap changes by swapping a link on the way to it.
    pub(crate) fn read(path: &Path) -> Self {
        let mut bytes = Vec::new();
        // Without the flag, a named pipe would hold the first span until someone wrote to it.
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        match file.and_then(Descriptor::new).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(length) if length as u64 > MAX_BYTES => Self::Unreadable("larger than the limit of 1 MiB".into()),
            Ok(_) => Self::Bytes(bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::Missing,
            Err(error) => Self::Unreadable(error.to_string()),
        }
    }

    /// Each key in lower case with its value as text, or what is wrong. `None` if there is no file.
    pub(super) fn values(&self) -> Option<Result<BTreeMap<String, String>, String>> {
        let bytes = match self {
            Self::Missing => return None,
            Self::Unreadable(cause) => return Some(Err(cause.clone())),
            Self::Bytes(bytes) => bytes,
        };
        let text = decode(bytes);
        Some(parse(&text).and_then(|object| {
            let mut values = BTreeMap::new();
            for property in &object.properties {
                let (key, value) = (key_of(property), text_of(&property.value));
                if table::by_key(&key).is_some() && values.get(&key).is_some_and(|earlier| *earlier != value) {
                    let line = text[..property.start()].matches('\n').count() + 1;
                    return Err(format!("line {line}: {key:?} is given twice, with different values"));
                }
                values.insert(key, value);
            }
            Ok(values)
        }))
    }
}

/// UTF-8, or what a byte order mark says.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

fn parse(text: &str) -> Result<Object<'_>, String> {
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
    match parsed.map_err(|error| format!("line {}: {}", error.line_display(), error.kind()))?.value {
        Some(Value::Object(object)) => Ok(object),
        Some(_) => Err("line 1: expected an object, such as {\"enable\": 1}".into()),
        None => Err("the file is empty".into()),
    }
}

fn key_of(property: &ObjectProp<'_>) -> String {
    property.name.as_str().trim().to_lowercase()
}

/// A list becomes `a;b`, and a map `a=true;b=false`.
fn text_of(value: &Value<'_>) -> String {
    match value {
        Value::StringLit(text) => text.value.trim().to_owned(),
        Value::NumberLit(number) => number.value.to_owned(),
        Value::BooleanLit(truth) => truth.value.to_string(),
        Value::NullKeyword(_) => String::new(),
        Value::Array(list) => list.elements.iter().map(text_of).collect::<Vec<_>>().join(";"),
        Value::Object(map) => {
            let pair =
                |it: &ObjectProp<'_>| format!("{}={}", it.name.as_str().replace([';', ','], "_"), text_of(&it.value));
            map.properties.iter().map(pair).collect::<Vec<_>>().join(";")
        }
    }
}

/// What a missing file is created with. Scripts written for msServiceProfiler look for `"enable": 0`.
pub(super) fn template(dir: &Path) -> String {
    let dir = serde_json::Value::from(dir.to_string_lossy());
    format!(
        "{{\n    \"enable\": 0,\n    \"prof_dir\": {dir},\n    \"profiler_level\": \"INFO\",\n    \"timelimit\": 0,\n    \
         \"domain\": \"\"\n}}\n"
    )
}

/// Creates the file whole or not at all, and never over one that another process has just made.
pub(super) fn create(path: &Path, dir: &Path) -> io::Result<()> {
    if path.is_symlink() {
        return Err(io::Error::other("it is a link to nothing"));
    }
    let mut file = AtomicFile::create(path, None)?;
    file.append(template(dir).as_bytes())?;
    Ok(file.publish_if_missing()?)
}

/// Replaces the file, which holds `bytes`, with one that differs only in the value of `enable`.
pub(crate) fn switch_off(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let text = decode(bytes);
    let mark = bytes.strip_suffix(text.as_bytes()).ok_or_else(|| io::Error::other("it is not in UTF-8"))?;
    let mut edited = text.clone();
    let object = parse(&text).map_err(io::Error::other)?;
    for property in object.properties.iter().rev().filter(|property| key_of(property) == "enable") {
        if table::switch(&text_of(&property.value)) == Ok(true) {
            edited.replace_range(property.value.start()..property.value.end(), "0");
        }
    }
    if edited == text {
        return Ok(());
    }

    // The rename goes to the link's target, so that the link stays one.
    let path = path.canonicalize()?;
    let original = OpenOptions::new().write(true).open(&path)?.metadata()?;
    if original.permissions().readonly() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let mut file = AtomicFile::create(&path, None)?;
    file.append(&[mark, edited.as_bytes()].concat())?;
    // Only root may give a file away. Others replace it as any editor would.
    let _ = std::os::unix::fs::fchown(file.file()?, Some(original.uid()), Some(original.gid()));
    file.file()?.set_permissions(original.permissions())?;
    file.publish()?;
    Ok(())
}
