//! Reads random CSV and fixed-width text in one piece, and again cut between workers and into tiny
//! chunks, at any byte. Both must give the same rows and the same faults. `crate::fuzz` says how to
//! run it for longer.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anabranch_core::condition::Condition;
use anabranch_core::{Error, Restart, Result};
use itertools::Itertools;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::catalog;
use crate::files::InputFile;
use crate::files::part::Part;
use crate::format::options::ReadOptions;
use crate::format::reader::{Inspected, Request};
use crate::fuzz::campaign;
use crate::values::text_rows::JsonRows;

const COLUMNS: [&[&str]; 6] = [
    &["1", "-20", "300", "", "9223372036854775807"],
    &["1.5", "0.25", "1e3", "7", "", "NA"],
    &["\"1,50\"", "\"1.204,75\"", "3"],
    &[
        "2026-03-01",
        "25/12/2026",
        "01.03.2026",
        "2026-03-01T10:00:00+02:00",
        "",
    ],
    &["rope", "é日", "5\" nail", " ", "", "Total", "true"],
    &[
        "\"call\n9,back\"",
        "\"\"",
        "\"say \"\"hi\"\"\"",
        "\"\r\n\r\n\"",
        "\",;\n,,\n\"",
        "\"\n\"\"\n\"",
    ],
];
const NOISE: [&[u8]; 16] = [
    b"\\",
    b"\\\"",
    b"\"",
    b"\"\"",
    b",",
    b";",
    b"\t",
    b"\n",
    b"\r",
    b"\r\n",
    b"\n,,\n",
    b"\n\n",
    b" ",
    b"\0",
    b"'",
    b"\xef\xbb\xbf",
];

/// A table as some program might save it, which is then damaged in a few places.
fn text(random: &mut StdRng) -> Vec<u8> {
    let delimiter = *[",", ",", ";", "\t", "|", ", "].choose(random).unwrap();
    let columns = (0..random.random_range(1..5))
        .map(|_| *COLUMNS.choose(random).unwrap())
        .collect_vec();
    let empty = delimiter.repeat(columns.len() - 1);
    let mut lines = [
        "",
        "",
        "",
        "\u{feff}",
        "Stock\n\n",
        "sep=;\n",
        "sep=\n",
        "\n",
    ]
    .choose(random)
    .unwrap()
    .to_string();
    let line_end = *["\n", "\n", "\r\n", "\r"].choose(random).unwrap();
    lines += &(["a", "b", "c", "a"][..columns.len()].join(delimiter) + line_end);
    for _ in 0..random.random_range(0..25) {
        let row = columns
            .iter()
            .map(|values| values.choose(random).unwrap())
            .join(delimiter);
        lines.extend([
            if random.random_ratio(1, 12) {
                &empty
            } else {
                &row
            },
            line_end,
        ]);
    }
    lines += &(empty + line_end).repeat(*[0, 0, 1, 5].choose(random).unwrap());
    let mut bytes = lines.into_bytes();
    for _ in 0..random.random_range(0..5) {
        let at = random.random_range(0..=bytes.len());
        match random.random_range(0..20) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, random.random()),
            2..6 => drop(bytes.drain(at..bytes.len().min(at + random.random_range(1..6)))),
            _ => drop(bytes.splice(at..at, NOISE.choose(random).unwrap().iter().copied())),
        }
    }
    bytes
}

fn options(random: &mut StdRng) -> ReadOptions {
    let mut sometimes = || random.random_ratio(1, 6);
    let is_fixed = sometimes();
    ReadOptions {
        format: is_fixed.then_some(super::FIXED),
        widths: [("a", 2), ("b", 5), ("c", 9)]
            .into_iter()
            .filter(|_| is_fixed)
            .map(|(name, width)| (name.into(), width))
            .collect(),
        header: sometimes().then_some(false),
        quote: sometimes().then(|| sometimes().then_some(b'\'')),
        escape: sometimes().then_some(Some(b'\\')),
        encoding: sometimes().then_some(encoding_rs::WINDOWS_1252),
        skip_rows: sometimes().then_some(1),
        skip_footer: sometimes().then(|| if sometimes() { 3 } else { 1 }),
        skip_empty_rows: sometimes().then(|| sometimes() || sometimes()),
        null_values: if sometimes() {
            vec!["NA".to_owned()]
        } else {
            Vec::new()
        },
        rejects: sometimes(),
        ..ReadOptions::default()
    }
}

/// Each row with its fault, as workers read them whose shares end at `edges`.
fn read(
    inspected: &Inspected,
    file: &Arc<InputFile>,
    edges: &[u64],
    request: &Request,
) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    for (&start, &end) in [0]
        .iter()
        .chain(edges)
        .chain(&[Part::weight(file)])
        .tuple_windows()
    {
        let Some(part) = Part::new(file, 0, &(start..end), true, Arc::default()) else {
            continue;
        };
        let morsels = inspected.reader.clone().open(file, &part, request)?;
        for decoded in morsels
            .map_ok(|morsel| morsel.decode(usize::MAX))
            .flatten_ok()
        {
            let decoded = decoded??;
            let first = rows.len();
            let mut json = Vec::new();
            JsonRows.rows(&decoded.batch, "\n", &mut json)?;
            rows.extend(String::from_utf8(json).unwrap().lines().map(str::to_owned));
            for fault in decoded.faults {
                rows[first + fault.row] = format!(
                    "{:?}",
                    (fault.line, fault.column, fault.error.message, fault.raw)
                );
            }
        }
        // The workers before it have all ended on a record.
        assert!(
            part.guess
                .get()
                .is_none_or(|guess| LazyLock::force(guess).is_some())
        );
    }
    Ok(rows)
}

/// Whether the case was read by several workers, and compared.
fn check(random: &mut StdRng, folder: &Path) -> bool {
    let path = &folder.join("in.csv");
    let bytes = text(random);
    std::fs::write(path, &bytes).unwrap();
    let file = Arc::new(InputFile::new(
        path.to_owned(),
        "in.csv",
        (&std::fs::metadata(path).unwrap()).into(),
    ));
    let inspected = match catalog::inspect(
        super::CSV,
        std::slice::from_ref(&file),
        options(random),
        None,
    ) {
        Ok(inspected) => inspected,
        Err(Error::User(_)) => return false,
        Err(error) => panic!("{error}"),
    };
    let request = |batch_rows, chunk_bytes| Request {
        columns: inspected.schema.clone(),
        condition: Arc::new(Condition::ALWAYS),
        batch_rows,
        chunk_bytes,
    };
    let serial = match read(&inspected, &file, &[], &request(8192, 1 << 20)) {
        Ok(serial) => serial,
        // A number is ambiguous.
        Err(Error::User(_)) => return false,
        Err(error) => panic!("{error}"),
    };
    let tiny = request(random.random_range(1..5), random.random_range(1..60));
    assert_eq!(
        read(&inspected, &file, &[], &tiny).unwrap(),
        serial,
        "{}",
        bytes.escape_ascii()
    );

    let edges = (0..random.random_range(1..4))
        .map(|_| random.random_range(0..=file.stamp.bytes))
        .sorted()
        .collect_vec();
    match read(&inspected, &file, &edges, &tiny) {
        // The run would start again, with the file in one piece.
        Err(Error::Restart(Restart::WholeFiles(_))) => false,
        parallel => {
            assert_eq!(
                parallel.unwrap(),
                serial,
                "{} cut at {edges:?}",
                bytes.escape_ascii()
            );
            true
        }
    }
}

#[test]
fn a_parallel_read_equals_a_serial_one() {
    campaign(1000, 0.25, check);
}
