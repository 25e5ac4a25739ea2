//! The tables that give each instruction's line. Both functions return how far it is from the function's first line.

/// For 3.10, as in `Objects/lnotab_notes.txt`: pairs of a length in bytes and a step in lines.
pub(super) fn from_pairs(table: &[u8], instruction: i64) -> i64 {
    const NO_LINE: i8 = -128;
    let (mut line, mut end) = (0, 0);
    for pair in table.as_chunks::<2>().0 {
        if end > 2 * instruction {
            break;
        }
        end += i64::from(pair[0]);
        if pair[1] as i8 != NO_LINE {
            line += i64::from(pair[1] as i8);
        }
    }
    line
}

/// From 3.11, as in `Objects/locations.md`. Only an entry's first byte has its highest bit set. That byte also has the
/// entry's form, and how many instructions it covers.
pub(super) fn from_locations(table: &[u8], instruction: i64) -> i64 {
    let (mut line, mut end) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        if end > instruction {
            break;
        }
        end += i64::from(entry[0] & 7) + 1;
        line += match entry[0] >> 3 & 15 {
            form @ 10..=12 => i64::from(form) - 10,
            13 | 14 => signed(&entry[1..]),
            _ => 0,
        };
    }
    line
}

/// Six bits a byte, the lowest first, with the sign in the lowest of all.
fn signed(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (byte, shift) in bytes.iter().zip((0..36).step_by(6)) {
        value |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 1 { -(value >> 1) } else { value >> 1 }
}
