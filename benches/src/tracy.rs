//! Stands in for Tracy's server: takes the stream on loopback, and afterwards counts the zones in it.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::time::Duration;

/// From `TracyProtocol.hpp` in tracy-client-sys 0.31.
const PROTOCOL_VERSION: u32 = 83;
const WELCOME_BYTES: usize = 8 * 8 + 2 + 12 + 4 + 64 + 1024;
const FRAME_BYTES: usize = 256 * 1024;

pub fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// All that the client sends after its welcome, until it exits.
pub fn receive(port: u16) -> io::Result<Vec<u8>> {
    let attempt =
        |_| TcpStream::connect(("127.0.0.1", port)).inspect_err(|_| std::thread::sleep(Duration::from_millis(20))).ok();
    let mut client = (0..500).find_map(attempt).ok_or_else(|| io::Error::other("Tracy does not listen"))?;
    client.write_all(&[b"TracyPrf", &PROTOCOL_VERSION.to_le_bytes()[..]].concat())?;
    client.read_exact(&mut [0; 1 + WELCOME_BYTES])?;
    let mut stream = Vec::new();
    client.read_to_end(&mut stream)?;
    Ok(stream)
}

/// The stream is a series of LZ4 blocks, each with its length, that may refer to the 64 KiB before them.
pub fn count_zones(mut stream: &[u8], location: Range<u64>) -> u64 {
    let (mut zones, mut history) = (0, Vec::new());
    while let Some((length, rest)) = stream.split_first_chunk() {
        let block;
        (block, stream) = rest.split_at(u32::from_le_bytes(*length) as usize);
        let frame = lz4_flex::block::decompress_with_dict(block, FRAME_BYTES, &history).expect("a block of LZ4");
        zones += frame.array_windows().filter(|&&bytes| location.contains(&u64::from_le_bytes(bytes))).count() as u64;
        history.extend(frame);
        history.drain(..history.len().saturating_sub(64 * 1024));
    }
    zones
}
