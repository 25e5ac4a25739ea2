//! Any bytes as a capture, through the decoder and all that reads from it.

#![no_main]

use tickline_format::{Segment, segment_name};
use tickline_report::{Options, Report};
use tickline_timeline::{Capture, Timeline, chrome};

const MAGIC: &[u8] = b"TICKLINE";

/// Puts the checksums right, or the fuzzer would never get past them.
fn with_checksums(segment: &[u8]) -> Vec<u8> {
    let (mut bytes, mut at) = (segment.to_vec(), MAGIC.len() + 4);
    while let Some((frame, rest)) = bytes.get_mut(at..).and_then(|rest| rest.split_first_chunk_mut::<8>())
        && let Some(payload) = rest.get(..u32::from_le_bytes([frame[0], frame[1], frame[2], frame[3]]) as usize)
    {
        frame[4..].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
        at += frame.len() + payload.len();
    }
    bytes
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok((mut segment, _)) = Segment::open(input) {
        while let Ok(Some(_)) = segment.next_chunk() {}
    }

    // A second magic starts a second segment.
    let folder = tempfile::tempdir().unwrap();
    let second = (1..input.len()).find(|&at| input[at..].starts_with(MAGIC)).unwrap_or(input.len());
    for (index, segment) in (0..).zip([&input[..second], &input[second..]]).filter(|(_, segment)| !segment.is_empty()) {
        std::fs::write(folder.path().join(segment_name(index)), with_checksums(segment)).unwrap();
    }
    let Ok(capture) = Capture::open(folder.path()) else { return };
    let timeline = Timeline::new(vec![capture.clone(), capture]);
    let mut writer = chrome::Writer::new(&timeline, "/dev/null".as_ref(), u64::MAX);
    timeline.walk(&mut writer, drop).unwrap();
    writer.finish().unwrap();
    Report::new(&timeline, Options::default(), drop).unwrap().to_string();
});
