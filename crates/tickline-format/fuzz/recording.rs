//! Any bytes as a capture, through the decoder and all that reads from it.

#![no_main]

use tickline_format::{Segment, frame, segment_name};
use tickline_report::{Options, Report};
use tickline_timeline::{Capture, Timeline, chrome};

const MAGIC: &[u8] = b"TICKLINE";

/// Puts the checksums right, or the fuzzer would never get past them.
fn with_checksums(segment: &[u8]) -> Vec<u8> {
    let is_version_1 = segment.get(MAGIC.len()) == Some(&1);
    let frame_of = |payload: &[u8]| {
        if is_version_1 {
            [payload.len() as u32, crc32fast::hash(payload)].map(u32::to_le_bytes).concat()
        } else {
            frame(payload).to_vec()
        }
    };
    let (mut bytes, mut at, frame_bytes) = (segment.to_vec(), MAGIC.len() + 4, frame_of(&[]).len());
    while let Some((frame, rest)) = bytes.get_mut(at..).and_then(|rest| rest.split_at_mut_checked(frame_bytes))
        && let Some(payload) = rest.get(..u32::from_le_bytes([frame[0], frame[1], frame[2], frame[3]]) as usize)
    {
        frame.copy_from_slice(&frame_of(payload));
        at += frame.len() + payload.len();
    }
    bytes
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok((mut segment, _)) = Segment::open(input) {
        while segment.next_whole_chunk().is_some() {}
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
    timeline.walk_stacks(|samples| drop((samples.stack(), samples.count_in(samples.time))));
    Report::new(&timeline, Options::default(), drop).unwrap().to_string();
});
