//! Reads JSON Lines, and JSON: an array of objects, or objects that follow each other.

mod members;
mod records;
mod tree;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anabranch_pipeline::{ColumnType, Diagnostic};
use itertools::Itertools;

use super::chunks::{Chunk, Chunks, SAMPLE_BYTES, Text, estimate_rows};
use super::files::InputFile;
use super::part::Part;
use super::shape::{DecimalComma, Node, Rules, order_late_keys};
use super::{
    Decoded, Decoding, Family, Fault, Format, Inspected, MAX_COLUMNS, Morsel, Morsels, ReadOptions, Reader, Request,
    Shape, text_writer,
};
use crate::Survey;
use crate::columns::{self, abbreviate, arrow_type, batch_of, field, schema_of, type_name};
use crate::error::{Error, Result};
use members::Members;
use records::{Framing, invalid};
use tree::{by_key, content};

pub(super) const JSON: Format = Format {
    extensions: &["json"],
    family: Family::Text,
    compressions: text_writer::COMPRESSIONS,
    inspect: |files, options, known| inspect(files, false, options, known),
    write: |outlet, writing, rows| Box::pin(text_writer::json_array(outlet, writing, rows)),
};
pub(super) const LINES: Format = Format {
    extensions: &["jsonl", "ndjson"],
    inspect: |files, options, known| inspect(files, true, options, known),
    write: |outlet, writing, rows| Box::pin(text_writer::json_lines(outlet, writing, rows)),
    ..JSON
};

struct JsonReader {
    options: ReadOptions,
    is_lines: bool,
    shape: Shape,
}

fn inspect(files: &[Arc<InputFile>], is_lines: bool, options: ReadOptions, known: Option<&Shape>) -> Result<Inspected> {
    let mut reader = JsonReader { options, is_lines, shape: Shape::default() };
    let (mut sampled, mut bytes, mut rows) = (Shape::default(), 0, 0);
    for file in files {
        let (framing, mut chunks) = reader.chunks(file, None, SAMPLE_BYTES - bytes)?;
        let Some(chunk) = chunks.next().transpose()? else { continue };
        bytes += chunk.bytes.len();
        let text = chunk.into_text()?;
        let records = framing.records(&text, reader.options.rejects)?;
        rows += records.len();
        reader.observe(&text, &records, &mut sampled, false)?;
        if let (true, Some(first)) = (sampled.columns.is_empty() && !reader.options.rejects, records.first())
            && let Err(error) = parse(&text.text[first.clone()])
        {
            return Err(Error::user(format!("{}: {error}", text.place(first.start))));
        }
        if !text.is_last || bytes >= SAMPLE_BYTES {
            break;
        }
    }
    // A key may be missing from any record, so one that the user names is a column even if the sample lacks it.
    for (name, _) in &reader.options.columns {
        if !files[0].partition_values.iter().any(|(key, _)| key == &name.value)
            && columns::resolve(name, sampled.columns.keys().map(String::as_str)).is_err()
        {
            sampled.columns.insert(name.value.clone(), Node::default());
        }
    }
    reader.shape = known.unwrap_or(&sampled).clone();
    order_late_keys(&mut reader.shape.columns, Some(&sampled.columns));
    if reader.shape.columns.is_empty() {
        let empty =
            Diagnostic::new(format!("{} has no record with a key, so its columns are not known", files[0].name));
        return Err(empty.help("list them under `columns` to read it as no rows").into());
    }

    let (mut fields, mut hints) = (Vec::new(), reader.shape.causes());
    for (name, node) in &reader.shape.columns {
        let rules = reader.rules(name, false);
        fields.push(field(name, &node.data_type(&rules)));
        hints.extend(if let Node::Value(guess) = node { guess.hint(name, &rules) } else { None });
    }
    Ok(Inspected {
        reader: Arc::new(reader),
        schema: schema_of(fields),
        estimated_rows: estimate_rows(files, bytes, rows),
        hints,
        found: Survey::default(),
    })
}

fn parse(record: &str) -> Result<Members<'_>, Diagnostic> {
    if let Some(members) = Members::of_flat(record) {
        return Ok(members);
    }
    let members: Members<'_> = serde_json::from_str(record)
        .map_err(|error| invalid(&error).help("in JSON Lines, set bad rows aside with `on_error: reject`"))?;
    // Values stay raw, so nothing else would notice half of a surrogate pair.
    if record.contains("\\ud") || record.contains("\\uD") {
        serde_json::from_str::<serde_json::Value>(record).map_err(|error| invalid(&error))?;
    }
    match members.0.iter().any(|(key, _)| columns::is_hidden(key)) {
        true => Err(Diagnostic::new("a key starts with a NUL")),
        false => Ok(members),
    }
}

impl JsonReader {
    fn chunks(
        &self,
        file: &Arc<InputFile>,
        part: Option<&Part>,
        size: usize,
    ) -> Result<(Framing, impl Iterator<Item = Result<Chunk>> + Send + use<>)> {
        let mut chunks = Chunks::open(file, self.options.encoding)?;
        chunks.skip_lines(self.options.skip_rows.unwrap_or(0))?;
        let framing = if self.is_lines { Framing::Lines } else { Framing::open(&mut chunks)? };
        let cut = move |bytes: &[u8]| framing.cut(bytes);
        match part {
            Some(part) if self.is_lines => chunks = chunks.confined(part, cut)?,
            Some(part) => chunks = chunks.uncut(part),
            None => {}
        }
        Ok((framing, std::iter::from_fn(move || chunks.next(size, cut).transpose())))
    }

    fn rules(&self, column: &str, is_past_sample: bool) -> Rules<'_> {
        let declared =
            self.options.declared(column, self.shape.columns.keys().map(String::as_str).chain([column]).unique());
        let keeps_type = is_past_sample && self.options.rejects;
        Rules { declared, notation: &self.options.notation, decimal_comma: DecimalComma::Doubtful, keeps_type }
    }

    fn is_null(&self, raw: &str) -> bool {
        !self.options.null_values.is_empty() && self.options.null_values.iter().any(|null| *null == content(raw))
    }

    /// Widens `shape` to hold some `records` of `text`.
    fn observe(&self, text: &Text, records: &[Range<usize>], shape: &mut Shape, is_past_sample: bool) -> Result<()> {
        let objects = records.iter().filter_map(|record| parse(&text.text[record.clone()]).ok());
        for (key, raw) in objects.flat_map(|members| members.0) {
            let (rules, raw) = (self.rules(&key, is_past_sample), if self.is_null(raw) { "null" } else { raw });
            shape.columns.entry(key.into_owned()).or_default().observe(raw, &rules, 0);
            if shape.columns.len() > MAX_COLUMNS {
                let name = &text.file.name;
                return Err(Error::user(format!("{name}: the records have more than 16,384 different keys")));
            }
        }
        Ok(())
    }

    fn decode(&self, text: &Text, records: &[Range<usize>], request: &Request) -> Result<Decoded> {
        let mut found = BTreeMap::new();
        let objects = records.iter().enumerate().map(|(row, record)| {
            parse(&text.text[record.clone()]).map_err(|error| found.insert(row, (None, error))).ok()
        });
        let (mut cells, strays) = by_key(&self.shape.columns, objects);
        for (row, key) in strays {
            if !self.shape.columns.contains_key(&*key) {
                return Err(self.shape.clone().widened(
                    &key,
                    Node::default(),
                    &text.place(records[row].start),
                    "the rows above lack this key",
                ));
            }
            found.insert(row, (Some(key.to_string()), Diagnostic::new("the key is repeated")));
        }

        let mut arrays = Vec::new();
        for (column, name, node) in
            columns::names(&request.columns).filter_map(|name| self.shape.columns.get_full(name))
        {
            let (cells, rules) = (&mut cells[column], self.rules(name, true));
            cells.iter_mut().for_each(|cell| *cell = cell.filter(|raw| !self.is_null(raw)));
            let (array, misfits) = node.build(cells, &rules)?;
            for (row, raw) in misfits.into_iter().filter_map(|row| Some((row, cells[row]?))) {
                let mut wider = node.clone();
                wider.observe(raw, &rules, 0);
                if wider != *node && wider.build(&[Some(raw)], &rules)?.1.is_empty() {
                    let (value, found) = (abbreviate(raw), type_name(&wider.data_type(&rules)));
                    let cause = format!("`{value}` does not fit the rows above it, so the column is read as {found}");
                    return Err(self.shape.clone().widened(name, wider, &text.place(records[row].start), &cause));
                }
                let error = match node {
                    Node::Value(guess) if array.data_type() != &arrow_type(ColumnType::Text) => {
                        guess.reading(&rules).refusal(&content(raw))
                    }
                    _ => Diagnostic::new(format!(
                        "`{}` cannot be read as {}",
                        abbreviate(raw),
                        type_name(array.data_type())
                    )),
                };
                found.entry(row).or_insert((Some(name.clone()), error));
            }
            arrays.push(array);
        }
        let mut line_at = text.lines();
        let faults = found.into_iter().map(|(row, (column, error))| Fault {
            row,
            line: line_at(records[row].start),
            column,
            error,
            raw: text.text[records[row].clone()].to_owned(),
        });
        Ok(Decoded {
            batch: batch_of(&request.columns, arrays, records.len())?,
            faults: faults.collect(),
            warnings: Vec::new(),
        })
    }
}

impl Reader for JsonReader {
    fn open(self: Arc<Self>, file: &Arc<InputFile>, part: &Part, request: &Request) -> Result<Morsels> {
        let ((framing, chunks), request) = (self.chunks(file, Some(part), request.chunk_bytes)?, request.clone());
        Ok(Box::new(chunks.map_ok(move |chunk| {
            Box::new(JsonMorsel { reader: self.clone(), request: request.clone(), framing, chunk }) as _
        })))
    }
}

struct JsonMorsel {
    reader: Arc<JsonReader>,
    request: Request,
    framing: Framing,
    chunk: Chunk,
}

impl Morsel for JsonMorsel {
    fn decode(self: Box<Self>, rows: usize) -> Decoding {
        let Self { reader, request, framing, chunk } = *self;
        let batches = chunk.into_text().and_then(|text| {
            let mut records = framing.records(&text, reader.options.rejects)?;
            records.truncate(rows);
            let batches = records.chunks(request.batch_rows).map(|records| reader.decode(&text, records, &request));
            let observe = |shape: &mut Shape| reader.observe(&text, &records, shape, true);
            batches.collect::<Result<Vec<_>>>().map_err(|error| Shape::widen_further(error, observe))
        });
        Box::new(std::iter::once(batches).flatten_ok())
    }

    fn observe(self: Box<Self>, shape: &mut Shape) -> Result<()> {
        let text = self.chunk.into_text()?;
        self.reader.observe(&text, &self.framing.records(&text, self.reader.options.rejects)?, shape, true)
    }
}
