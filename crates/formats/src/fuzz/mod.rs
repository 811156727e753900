//! Damages sound files at random and reads them. Each read must end with rows or with a message for
//! the user, and neither hang nor abort. `FUZZ_SECONDS=600` runs each test for longer, and
//! `FUZZ_SEED` gives the first case.
//!
//! The workbooks in this folder were saved by `checks/workbooks.py`.

use std::io::{Cursor, Read, Write};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anabranch_core::condition::Condition;
use anabranch_core::{Error, Result};
use anabranch_storage::Scratch;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::catalog::{self, format_of};
use crate::files::part::Part;
use crate::files::{self, InputFile};
use crate::format::drift::Drift;
use crate::format::options::ReadOptions;
use crate::format::reader::Request;

/// A case that takes longer hangs.
const PATIENCE: Duration = Duration::from_secs(60);
const XML: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE orders [<!ENTITY shop "Nord &amp; Süd"><!ENTITY both "&shop;&shop;">]>
<orders xmlns:x="urn:x"><!-- March -->
<order id="1" at="&shop;"><x:item unit="kg">1.5</x:item><x:item>2</x:item><note><![CDATA[a < b]]>&#233;</note></order>
<order id="2"><day>2026-03-01</day><note>&both;</note><to><city>Oslo</city></to></order><order/>
</orders>"#;
const JSON: &str = r#"{"page": 1, "data": {"rows": [{"id": 1, "tags": ["a", "\u00e9\n"], "to": {"city": "Oslo"}},
{"id": 2e3, "tags": [], "to": null, "sum": -0.25}, {}], "rest": [[{"id": 3}], "]}"]}, "next": null}"#;
const SYNTAX: [&str; 24] = [
    "<",
    ">",
    "</",
    "/>",
    "<order>",
    "</order>",
    "&",
    "&both;",
    "&#0;",
    "<![CDATA[",
    "]]>",
    "<!--",
    "\"",
    "\\",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "\n",
    "null",
    "1e999",
    "\u{feff}",
];
/// What a length or a count is most often wrong as.
const NUMBERS: [u32; 6] = [0, 1, 0xFFFF, 0x00FF_FFFF, 0x7FFF_FFFF, u32::MAX];

/// Runs `case` with one seed after another, at least `cases` times. More than the `share` of them
/// must return true.
pub(crate) fn campaign(cases: u64, share: f64, case: fn(&mut StdRng, &Path) -> bool) {
    let variable = |name| std::env::var(name).map_or(0, |value| value.parse().unwrap());
    let first = variable("FUZZ_SEED");
    let end = Instant::now() + Duration::from_secs(variable("FUZZ_SECONDS"));
    let folder = tempfile::tempdir().unwrap();
    let mut tried = 0;
    let mut read = 0;
    while tried < cases || Instant::now() < end {
        let seed = first + tried;
        let path = folder.path().to_owned();
        let (done, outcome) = mpsc::channel();
        std::thread::spawn(move || done.send(case(&mut StdRng::seed_from_u64(seed), &path)));
        read += u64::from(
            outcome
                .recv_timeout(PATIENCE)
                .unwrap_or_else(|_| panic!("FUZZ_SEED={seed}")),
        );
        tried += 1;
    }
    println!("{tried} cases, {read} of them read");
    assert!(read as f64 > share * tried as f64);
}

fn damaged(sound: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..random.random_range(0..4) {
        let at = random.random_range(0..=bytes.len());
        let end = bytes.len().min(at + random.random_range(1..40));
        let (replaced, new) = match random.random_range(0..10) {
            0 => (at..end, Vec::new()),
            1 => (at..at, bytes[at..end].repeat(random.random_range(1..200))),
            2..5 if str::from_utf8(sound).is_ok() => {
                (at..at, SYNTAX.choose(random).unwrap().as_bytes().to_vec())
            }
            2..6 => (
                at..bytes.len().min(at + 4),
                NUMBERS.choose(random).unwrap().to_le_bytes().to_vec(),
            ),
            _ => (at..bytes.len().min(at + 1), vec![random.random()]),
        };
        bytes.splice(replaced, new);
    }
    bytes
}

fn zipped(members: &[(String, Vec<u8>)], method: CompressionMethod) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(
            name,
            SimpleFileOptions::default().compression_method(method),
        )
        .unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// A sound zip around a damaged part, which no checksum gives away.
fn damaged_inside(workbook: &[u8], is_chosen: fn(&str) -> bool, random: &mut StdRng) -> Vec<u8> {
    let mut zip = ZipArchive::new(Cursor::new(workbook)).unwrap();
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let mut member = zip.by_index(index).unwrap();
        let mut bytes = Vec::new();
        member.read_to_end(&mut bytes).unwrap();
        members.push((member.name().unwrap().into_owned(), bytes));
    }
    let chosen = members
        .iter()
        .positions(|(name, _)| is_chosen(name))
        .collect_vec();
    let (_, bytes) = &mut members[*chosen.choose(random).unwrap()];
    *bytes = damaged(bytes, random);
    zipped(&members, CompressionMethod::Stored)
}

fn count_rows(path: &Path, name: &str, options: ReadOptions) -> Result<usize> {
    let file = InputFile::new(
        path.to_owned(),
        name,
        (&std::fs::metadata(path).unwrap()).into(),
    );
    let scratch = Scratch::default();
    let files = files::zip::expand(&[Arc::new(file)], "", catalog::may_be_text, &scratch)?;
    let Some(format) = format_of(files[0].name.as_ref()) else {
        return Ok(0);
    };
    let inspected = catalog::inspect(format, &files, options, None)?;
    let condition = Arc::new(Condition::ALWAYS);
    let request = Request {
        columns: inspected.schema,
        condition,
        batch_rows: 2,
        chunk_bytes: 64,
    };
    let mut rows = 0;
    for file in &files {
        let Some(part) = Part::new(file, 0, &(0..Part::weight(file)), false, Arc::default()) else {
            continue;
        };
        for morsel in inspected.reader.clone().open(file, &part, &request)? {
            for decoded in morsel?.decode(usize::MAX) {
                rows += decoded?.batch.num_rows();
            }
        }
    }
    Ok(rows)
}

/// Whether the file gives rows.
fn read(folder: &Path, name: &str, bytes: &[u8], options: ReadOptions) -> bool {
    let path = folder.join(name);
    std::fs::write(&path, bytes).unwrap();
    match count_rows(&path, name, options) {
        Ok(rows) => rows > 0,
        Err(Error::User(_) | Error::File { .. }) => false,
        Err(error) => panic!("{error}"),
    }
}

fn records_at(paths: &[&str], random: &mut StdRng) -> ReadOptions {
    let records = paths
        .choose(random)
        .filter(|path| !path.is_empty())
        .map(|path| (*path).to_owned());
    ReadOptions {
        records,
        rejects: random.random(),
        ..ReadOptions::default()
    }
}

fn every_sheet() -> ReadOptions {
    ReadOptions {
        sheet: Some("*".to_owned()),
        drift: Drift::Union,
        ..ReadOptions::default()
    }
}

#[test]
fn xml() {
    campaign(300, 0.1, |random, folder| {
        let options = records_at(&["", "/orders/order", "item", "/*/*/to"], random);
        read(folder, "in.xml", &damaged(XML.as_bytes(), random), options)
    });
}

#[test]
fn json_records() {
    campaign(300, 0.2, |random, folder| {
        let options = records_at(
            &["$.data.rows", "$.data.rows[*]", "$.data.rest[0]", "$..to"],
            random,
        );
        read(
            folder,
            "in.json",
            &damaged(JSON.as_bytes(), random),
            options,
        )
    });
}

#[test]
fn zip() {
    campaign(300, 0.2, |random, folder| {
        let members = ["a.csv", "2026/b.csv"]
            .map(|name| (name.to_owned(), b"item,count\nrope,4\ntarp,10\n".to_vec()));
        let method = *[CompressionMethod::Stored, CompressionMethod::DEFLATE]
            .choose(random)
            .unwrap();
        read(
            folder,
            "in.zip",
            &damaged(&zipped(&members, method), random),
            ReadOptions::default(),
        )
    });
}

#[test]
fn xls() {
    campaign(200, 0.2, |random, folder| {
        read(
            folder,
            "in.xls",
            &damaged(include_bytes!("stock.xls"), random),
            every_sheet(),
        )
    });
}

#[test]
fn xlsb() {
    campaign(200, 0.2, |random, folder| {
        let bytes = damaged_inside(
            include_bytes!("stock.xlsb"),
            |name| name.starts_with("xl/"),
            random,
        );
        read(folder, "in.xlsb", &bytes, every_sheet())
    });
}

#[test]
fn ods() {
    campaign(200, 0.2, |random, folder| {
        let bytes = damaged_inside(
            include_bytes!("stock.ods"),
            |name| name == "content.xml",
            random,
        );
        read(folder, "in.ods", &bytes, every_sheet())
    });
}
