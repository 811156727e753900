//! A program with a partitioner of its own, and the whole command line.
//!
//! ```text
//! cargo run --example partitioner -- run crates/anabranch/examples/partitioner.yaml
//! ```

use std::process::ExitCode;

use anabranch::Registry;
use anabranch::arrow::array::{ArrayRef, AsArray};
use anabranch_core::BoxError;
use anabranch_engine::exchange::Partitioner;

/// Cuts the alphabet into equal stretches, and places a row by the first letter of its key.
struct Initial;

impl Partitioner for Initial {
    fn partition(&self, keys: &[ArrayRef], partitions: usize) -> Result<Vec<u32>, BoxError> {
        let names = keys[0]
            .as_string_view_opt()
            .ok_or("`initial` places by text")?;
        let letter = |name: Option<&str>| name?.bytes().next().filter(u8::is_ascii_alphabetic);
        let place =
            |letter: u8| u32::from(letter.to_ascii_lowercase() - b'a') * partitions as u32 / 26;
        Ok(names
            .iter()
            .map(|name| letter(name).map_or(0, place))
            .collect())
    }
}

fn main() -> ExitCode {
    anabranch::main(Registry::default().partitioner("initial", Initial))
}
