//! pprof's gzipped protobuf. The numbers of the fields are those of `proto/profile.proto` in its source.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use tickline_timeline::{AtomicFile, Error};

use super::Profile;
use crate::protobuf::Fields;

mod profile {
    pub(super) const SAMPLE_TYPE: u32 = 1;
    pub(super) const SAMPLE: u32 = 2;
    pub(super) const LOCATION: u32 = 4;
    pub(super) const FUNCTION: u32 = 5;
    pub(super) const STRING_TABLE: u32 = 6;
    pub(super) const TIME_NANOS: u32 = 9;
    pub(super) const DURATION_NANOS: u32 = 10;
    pub(super) const COMMENT: u32 = 13;
}

mod value_type {
    pub(super) const TYPE: u32 = 1;
    pub(super) const UNIT: u32 = 2;
}

mod sample {
    pub(super) const LOCATION_ID: u32 = 1;
    pub(super) const VALUE: u32 = 2;
    pub(super) const LABEL: u32 = 3;
}

mod label {
    pub(super) const KEY: u32 = 1;
    pub(super) const TEXT: u32 = 2;
}

mod location {
    pub(super) const ID: u32 = 1;
    pub(super) const LINE: u32 = 4;
}

mod line {
    pub(super) const FUNCTION_ID: u32 = 1;
    pub(super) const LINE: u32 = 2;
}

mod function {
    pub(super) const ID: u32 = 1;
    pub(super) const NAME: u32 = 2;
    pub(super) const FILENAME: u32 = 4;
}

/// The fields of a profile may come in any order, so each table's entries are written as they are first needed.
#[derive(Default)]
struct Writer {
    out: Vec<u8>,
    strings: HashMap<String, u64>,
    functions: HashMap<(u64, u64), u64>,
    locations: HashMap<(u64, u32), u64>,
}

impl Writer {
    fn new() -> Self {
        let mut writer = Self::default();
        // The first string must be the empty one.
        writer.string("");
        let comment = writer.string("Written by Tickline");
        writer.out.number(profile::COMMENT, comment);
        writer
    }

    fn string(&mut self, text: &str) -> u64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.strings.len() as u64;
        self.out.text(profile::STRING_TABLE, text);
        self.strings.insert(text.to_owned(), index);
        index
    }

    fn location(&mut self, name: &str, file: &str, line: u32) -> u64 {
        let (name, file, next) = (self.string(name), self.string(file), self.functions.len() as u64 + 1);
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            self.out.message(profile::FUNCTION, |out| {
                out.number(function::ID, next);
                out.number(function::NAME, name);
                out.number(function::FILENAME, file);
            });
            next
        });
        let next = self.locations.len() as u64 + 1;
        *self.locations.entry((function, line)).or_insert_with(|| {
            self.out.message(profile::LOCATION, |out| {
                out.number(location::ID, next);
                out.message(location::LINE, |out| {
                    out.number(line::FUNCTION_ID, function);
                    out.number(line::LINE, line.into());
                });
            });
            next
        })
    }
}

impl Profile<'_> {
    /// Each sample has its count and its wall time, and the labels `process`, `thread` and `state`.
    pub fn write_pprof(&self, path: &Path) -> Result<(), Error> {
        let mut writer = Writer::new();
        for kind in [["samples", "count"], ["wall", "nanoseconds"]] {
            let [name, unit] = kind.map(|text| writer.string(text));
            writer.out.message(profile::SAMPLE_TYPE, |out| {
                out.number(value_type::TYPE, name);
                out.number(value_type::UNIT, unit);
            });
        }
        writer.out.number(profile::TIME_NANOS, self.timeline.base_ns);
        writer.out.number(profile::DURATION_NANOS, self.timeline.end());
        for ((process, stack), &(count, ns)) in &self.counts {
            let mut locations = Vec::from_iter(stack.remark().map(|remark| writer.location(&remark, "", 0)));
            locations.extend(
                stack.frames.iter().rev().map(|frame| writer.location(&frame.function, &frame.file, frame.line)),
            );
            let labels = [["process", process], ["thread", &stack.thread_name], ["state", stack.state.words()]];
            let labels = labels.map(|pair| pair.map(|text| writer.string(text)));
            writer.out.message(profile::SAMPLE, |out| {
                for location in locations {
                    out.number(sample::LOCATION_ID, location);
                }
                out.number(sample::VALUE, count);
                out.number(sample::VALUE, ns);
                for [key, text] in labels {
                    out.message(sample::LABEL, |out| {
                        out.number(label::KEY, key);
                        out.number(label::TEXT, text);
                    });
                }
            });
        }
        let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
        let bytes = zipped.write_all(&writer.out).and_then(|()| zipped.finish()).expect("memory takes any write");
        let mut file = AtomicFile::create(path, None)?;
        file.append(&bytes)?;
        file.publish()?;
        Ok(())
    }
}

/// Whether Tickline wrote this profile.
pub fn is_pprof_export(path: &Path) -> bool {
    let expected = Writer::new().out;
    let mut start = vec![0; expected.len()];
    File::open(path).and_then(|file| GzDecoder::new(file).read_exact(&mut start)).is_ok() && start == expected
}
