//! Reads one flat column of a row group, a batch at a time, and makes values only of the rows that
//! are wanted. The library frames and decompresses the pages.

use std::sync::Arc;

use anabranch_storage::Blob;
use arrow::array::ArrayRef;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use bytes::{Buf, Bytes};
use itertools::Itertools;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::damaged;
use super::hybrid::{Ids, validity};
use super::values::{Kind, Picks, Values};

pub(super) struct ColumnReader {
    pages: SerializedPageReader<Blob>,
    kind: Kind,
    data_type: DataType,
    is_optional: bool,
    dictionary: Option<Values>,
    page: Option<DataPage>,
    /// The rows that nobody wanted since the last read. A page that holds only such is never read.
    skipped: usize,
}

struct DataPage {
    rows_left: usize,
    /// For all of the page's rows.
    nulls: Option<NullBuffer>,
    encoded: Encoded,
}

enum Encoded {
    Plain(Bytes),
    Dictionary(Values, Ids),
}

/// How this reader would decode `chunk`, if it knows its type and its encodings.
pub(super) fn kind_of(chunk: &ColumnChunkMetaData, data_type: &DataType) -> Option<Kind> {
    use Encoding::{PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
    // Early writers name another encoding for the levels that a flat column does not have.
    #[expect(deprecated)]
    let is_known = |encoding| match encoding {
        Encoding::BIT_PACKED => chunk.encodings().contains(&RLE),
        other => [PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY].contains(&other),
    };
    let is_flat = chunk.column_descr().max_rep_level() == 0;
    let names_values = chunk.encodings().any(|encoding| encoding != RLE);
    Kind::of(chunk.column_type(), data_type)
        .filter(|_| is_flat && names_values && chunk.encodings().all(is_known))
}

impl ColumnReader {
    pub fn new(
        file: Arc<Blob>,
        chunk: &ColumnChunkMetaData,
        kind: Kind,
        data_type: &DataType,
    ) -> Result<Self> {
        Ok(Self {
            pages: SerializedPageReader::new(file, chunk, chunk.num_values() as usize, None)?,
            kind,
            data_type: data_type.clone(),
            is_optional: chunk.column_descr().max_def_level() > 0,
            dictionary: None,
            page: None,
            skipped: 0,
        })
    }

    /// Of the next `rows`, those that are `kept`, which ascend, or else all.
    pub fn read(&mut self, rows: usize, mut kept: Option<&[u32]>) -> Result<ArrayRef> {
        let mut pages = Vec::new();
        let mut done = 0;
        while done < rows && kept.is_none_or(|kept| !kept.is_empty()) {
            let kind = self.kind;
            let page = self.current_page()?;
            let length = page.rows_left.min(rows - done);
            let own = kept.as_mut().map(|kept| {
                let own;
                (own, *kept) =
                    kept.split_at(kept.partition_point(|&row| (row as usize) < done + length));
                own.iter().map(|row| row - done as u32).collect()
            });
            pages.push(page.pick(kind, length, own)?);
            done += length;
        }
        self.skipped += rows - done;
        self.kind.array(pages, &self.data_type)
    }

    /// The page that has the next row which is not skipped.
    fn current_page(&mut self) -> Result<&mut DataPage> {
        loop {
            let Some(mut page) = self.page.take() else {
                self.page = self.next_page()?;
                continue;
            };
            if self.skipped >= page.rows_left {
                self.skipped -= page.rows_left;
                continue;
            }
            if self.skipped > 0 {
                let skipped = std::mem::take(&mut self.skipped);
                page.pick(self.kind, skipped, Some(Vec::new()))?;
            }
            return Ok(self.page.insert(page));
        }
    }

    /// `None` after the dictionary's page, or one that is skipped whole.
    fn next_page(&mut self) -> Result<Option<DataPage>> {
        if self.skipped > 0
            && let Some(next) = self.pages.peek_next_page()?.filter(|next| !next.is_dict)
            && let Some(rows) = next.num_levels.filter(|rows| *rows <= self.skipped)
        {
            self.skipped -= rows;
            return self.pages.skip_next_page().map(|()| None);
        }
        let page = self.pages.get_next_page()?.ok_or_else(damaged)?;
        let rows = page.num_values() as usize;
        let mut bytes = page.buffer().clone();
        let level_bytes = match page {
            Page::DictionaryPage { .. } => {
                self.dictionary = Some(self.kind.split_off(&mut bytes, rows)?);
                return Ok(None);
            }
            Page::DataPage { .. } if !self.is_optional => 0..0,
            Page::DataPage {
                def_level_encoding: Encoding::RLE,
                ..
            } => 0..bytes.try_get_u32_le().map_err(|_| damaged())? as usize,
            Page::DataPage {
                def_level_encoding, ..
            } => return Err(unannounced(def_level_encoding)),
            Page::DataPageV2 {
                rep_levels_byte_len: start,
                def_levels_byte_len: length,
                ..
            } => start as usize..start as usize + length as usize,
        };
        if level_bytes.end > bytes.len() {
            return Err(damaged());
        }
        let levels = bytes.split_to(level_bytes.end).split_off(level_bytes.start);
        let nulls = self.is_optional.then(|| validity(levels, rows));
        let encoded = match page.encoding() {
            Encoding::PLAIN => Encoded::Plain(bytes),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                let dictionary = self.dictionary.clone().ok_or_else(damaged)?;
                Encoded::Dictionary(dictionary, Ids::new(bytes)?)
            }
            other => return Err(unannounced(other)),
        };
        Ok(Some(DataPage {
            rows_left: rows,
            nulls: nulls.transpose()?.flatten(),
            encoded,
        }))
    }
}

fn unannounced(encoding: Encoding) -> ParquetError {
    ParquetError::General(format!(
        "a page has the encoding {encoding}, which the footer does not list"
    ))
}

impl DataPage {
    /// Of the next `rows`, those that are `kept`, or else all.
    fn pick(&mut self, kind: Kind, rows: usize, kept: Option<Vec<u32>>) -> Result<Picks> {
        let nulls = self.nulls.as_ref();
        let nulls = nulls.map(|all| all.slice(all.len() - self.rows_left, rows));
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        let count = rows - nulls.as_ref().map_or(0, NullBuffer::null_count);
        self.rows_left -= rows;

        let picked = kept.as_ref().map_or(rows, Vec::len);
        let (positions, nulls) = match (kept, nulls) {
            (kept, None) => (kept, None),
            (None, Some(nulls)) => (Some(value_positions(&nulls)), Some(nulls)),
            (Some(kept), Some(nulls)) => {
                let is_valid = |at: usize| nulls.is_valid(kept[at] as usize);
                let own = BooleanBuffer::collect_bool(picked, is_valid).into();
                (Some(looked_up(kept, &value_positions(&nulls))), Some(own))
            }
        };
        let (values, positions) = match &mut self.encoded {
            Encoded::Plain(bytes) => (kind.split_off(bytes, count)?, positions),
            Encoded::Dictionary(dictionary, ids) => {
                let ids = ids.next(count)?;
                let ids = match positions {
                    Some(positions) if count > 0 => looked_up(positions, &ids),
                    _ => ids,
                };
                (dictionary.clone(), Some(ids))
            }
        };
        Ok(Picks {
            values,
            positions,
            nulls,
            rows: picked,
        })
    }
}

/// For each row, the position of its value among those that are not null. A null's is 0.
fn value_positions(nulls: &NullBuffer) -> Vec<u32> {
    let mut positions = vec![0; nulls.len()];
    for (row, position) in nulls.valid_indices().zip(0..) {
        positions[row] = position;
    }
    positions
}

fn looked_up(mut positions: Vec<u32>, table: &[u32]) -> Vec<u32> {
    positions
        .iter_mut()
        .for_each(|at| *at = table[*at as usize]);
    positions
}
