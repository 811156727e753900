//! Finds where the lines of a text file end, without decoding the file.

use std::io::{self, Read, Seek, SeekFrom};

/// The size is even, so that no window splits a unit of UTF-16.
const WINDOW_BYTES: u64 = 64 << 10;

/// The spellings of LF and of CR in one encoding. Each starts at a multiple of its length.
type LineEnds = [&'static [u8]; 2];

const ASCII: LineEnds = [b"\n", b"\r"];
const UTF_16LE: LineEnds = [b"\n\0", b"\r\0"];
const UTF_16BE: LineEnds = [b"\0\n", b"\0\r"];

/// How many of the first `length` bytes of `text` are whole lines, each with its line end.
pub fn whole_lines(text: &mut (impl Read + Seek), length: u64) -> io::Result<u64> {
    let line_ends = line_ends_of(&window(text, 0, length)?);
    let width = line_ends[0].len();
    for index in (0..length.div_ceil(WINDOW_BYTES)).rev() {
        let start = index * WINDOW_BYTES;
        let bytes = window(text, start, length)?;
        if let Some(last) = bytes
            .chunks_exact(width)
            .rposition(|unit| line_ends.contains(&unit))
        {
            return Ok(start + ((last + 1) * width) as u64);
        }
    }
    Ok(0)
}

fn window(text: &mut (impl Read + Seek), start: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    text.seek(SeekFrom::Start(start))?;
    text.take(WINDOW_BYTES.min(length - start))
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// UTF-16 shows by its byte order mark, or else by the NUL in its line ends.
fn line_ends_of(head: &[u8]) -> LineEnds {
    let is_used = |line_ends: &LineEnds| head.chunks_exact(2).any(|unit| line_ends.contains(&unit));
    match head {
        [0xFF, 0xFE, ..] => UTF_16LE,
        [0xFE, 0xFF, ..] => UTF_16BE,
        _ => [UTF_16LE, UTF_16BE]
            .into_iter()
            .find(is_used)
            .unwrap_or(ASCII),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_half_written_line_is_left_out_in_each_encoding() {
        let encodings: [fn(&str) -> Vec<u8>; 3] = [
            |text| text.into(),
            |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ];
        let long = "x".repeat(200_000);
        // In UTF-16, one byte of each of the last two letters is that of LF.
        for half in ["", "3,30", &long, "\u{0a05}", "\u{010a}"] {
            for whole in ["a,b\n", "a,b\r\n1,2\r\n", "a\r", "\u{feff}a,b\n1,2\n"] {
                for encode in encodings {
                    let bytes = encode(&format!("{whole}{half}"));
                    let found =
                        whole_lines(&mut io::Cursor::new(&bytes), bytes.len() as u64).unwrap();
                    assert_eq!(found, encode(whole).len() as u64, "{whole:?}");
                }
            }
        }
        assert_eq!(whole_lines(&mut io::Cursor::new(b"a,b\n"), 3).unwrap(), 0);
    }
}
