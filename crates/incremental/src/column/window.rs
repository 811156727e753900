//! The rows that a cursor knows one by one.

use std::sync::Arc;

use anabranch_core::columns::cast;
use anabranch_core::types::TEXT;
use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, StringViewArray, UInt64Array, new_empty_array,
};
use arrow::compute::{SortColumn, concat, filter, lexsort_to_indices, take};
use arrow::datatypes::DataType;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::values::{are_below, from_top, greater, latest, step_back};

/// The most rows that a cursor can tell apart, of each kind.
pub(super) const MAX_ROWS: usize = 2_000_000;
/// The quickest, since hashes do not compress.
const ZSTD_LEVEL: i32 = 1;

/// For each row, its value in the followed column, the hash of its key, and that of all its
/// columns.
#[derive(Clone)]
pub(super) struct Window {
    pub values: ArrayRef,
    pub keys: Vec<u64>,
    pub rows: Vec<u64>,
}

/// A window as it is stored: this as JSON, compressed with Zstandard, in Base64.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Entries {
    pub values: Vec<Option<String>>,
    pub keys: Vec<u64>,
    pub rows: Vec<u64>,
}

impl Entries {
    pub fn pack(&self) -> Result<String> {
        let packed = zstd::encode_all(anabranch_storage::to_json(self)?.as_bytes(), ZSTD_LEVEL)
            .map_err(unreadable)?;
        Ok(BASE64_STANDARD.encode(packed))
    }

    pub fn unpack(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let packed = BASE64_STANDARD.decode(text).map_err(unreadable)?;
        let entries: Self =
            serde_json::from_slice(&zstd::decode_all(&packed[..]).map_err(unreadable)?)
                .map_err(unreadable)?;
        let is_whole =
            entries.keys.len() == entries.rows.len() && entries.values.len() == entries.rows.len();
        if is_whole {
            Ok(entries)
        } else {
            Err(unreadable("its lists differ in length"))
        }
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::user(format!("a cursor's window is damaged: {cause}"))
}

impl Window {
    pub fn unpack(text: &str, data_type: &DataType) -> Result<Self> {
        let Entries { values, keys, rows } = Entries::unpack(text)?;
        let values: ArrayRef = Arc::new(values.into_iter().collect::<StringViewArray>());
        Ok(Self {
            values: cast(&values, data_type)?,
            keys,
            rows,
        })
    }

    /// The rows are sorted, so that equal windows are equal texts.
    pub fn pack(&self) -> Result<String> {
        let rows: ArrayRef = Arc::new(UInt64Array::from(self.rows.clone()));
        let by = [self.values.clone(), rows].map(|values| SortColumn {
            values,
            options: None,
        });
        let order = lexsort_to_indices(&by, None)?;
        let values = cast(&take(&self.values, &order, None)?, &TEXT)?;
        let values = values
            .as_string_view()
            .iter()
            .map(|value| value.map(str::to_owned))
            .collect();
        let in_order = |hashes: &[u64]| {
            order
                .values()
                .iter()
                .map(|at| hashes[*at as usize])
                .collect()
        };
        Entries {
            values,
            keys: in_order(&self.keys),
            rows: in_order(&self.rows),
        }
        .pack()
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// How many of its rows have a value.
    pub fn valued(&self) -> usize {
        self.len() - self.values.null_count()
    }

    pub fn joined(parts: &[Self], data_type: &DataType) -> Result<Self> {
        let empty = new_empty_array(data_type);
        let values: Vec<&dyn Array> = parts
            .iter()
            .map(|part| &*part.values)
            .chain([&*empty])
            .collect();
        let keys = parts.iter().flat_map(|part| &part.keys).copied().collect();
        let rows = parts.iter().flat_map(|part| &part.rows).copied().collect();
        Ok(Self {
            values: concat(&values)?,
            keys,
            rows,
        })
    }

    pub fn only(&self, chosen: &[bool]) -> Result<Self> {
        let of_chosen = |hashes: &[u64]| {
            hashes
                .iter()
                .zip(chosen)
                .filter(|(_, is)| **is)
                .map(|(hash, _)| *hash)
                .collect()
        };
        Ok(Self {
            values: chosen_values(&self.values, chosen)?,
            keys: of_chosen(&self.keys),
            rows: of_chosen(&self.rows),
        })
    }

    /// The rows from `floor` upwards, and those with no value.
    pub fn at_or_above(&self, floor: Option<&ArrayRef>) -> Result<Self> {
        self.only(
            &are_below(&self.values, floor)?
                .into_iter()
                .map(|is| !is)
                .collect::<Vec<_>>(),
        )
    }

    /// Refuses more rows than a cursor can hold.
    pub fn check_size(&self, column: &str, has_lookback: bool) -> Result<()> {
        let finer = "follow a column with finer values, such as an id or a timestamp";
        match (
            self.values.null_count() > MAX_ROWS,
            self.valued() > MAX_ROWS,
        ) {
            (true, _) => Err(too_many(&format!("have no `{column}`"), finer)),
            (_, true) if has_lookback => Err(too_many(
                "are within `lookback`",
                "shorten it, or use `mode: upsert`",
            )),
            (_, true) => Err(too_many(&format!("share the last `{column}`"), finer)),
            _ => Ok(()),
        }
    }
}

pub(super) fn too_many(what: &str, help: &str) -> Error {
    Diagnostic::new(format!(
        "more than {MAX_ROWS} rows {what}, which a cursor cannot tell apart"
    ))
    .help(help)
    .into()
}

/// A copy, so that the text of the other values is not kept alive.
pub(super) fn chosen_values(values: &ArrayRef, chosen: &[bool]) -> Result<ArrayRef> {
    let kept = filter(values, &BooleanArray::from(chosen.to_vec()))?;
    Ok(kept
        .as_string_view_opt()
        .map_or(kept.clone(), |texts| Arc::new(texts.gc())))
}

/// How far behind the greatest value a window reaches.
#[derive(Clone)]
pub(super) enum Reach {
    Rows(usize),
    Distance(ArrayRef),
}

impl Reach {
    /// The floor of a window that has `values`. More values can only raise it.
    pub fn floor(&self, values: &ArrayRef) -> Result<Option<ArrayRef>> {
        match self {
            Self::Rows(rows) => from_top(values, *rows),
            Self::Distance(distance) => {
                Ok(latest(values)?.and_then(|latest| step_back(&latest, distance)))
            }
        }
    }
}

/// Gathers the next window from rows in any order, and holds little more than that.
pub(super) struct Gatherer {
    reach: Reach,
    data_type: DataType,
    pub floor: Option<ArrayRef>,
    parts: Vec<Window>,
    rows: usize,
    /// How many rows it may hold before it drops those below the floor.
    room: usize,
}

impl Gatherer {
    pub fn new(reach: Reach, data_type: &DataType, floor: Option<ArrayRef>) -> Self {
        Self {
            reach,
            data_type: data_type.clone(),
            floor,
            parts: Vec::new(),
            rows: 0,
            room: 0,
        }
    }

    /// Which of `values` may belong in the window, so that their rows must be hashed and added.
    pub fn wants(&mut self, values: &ArrayRef) -> Result<Vec<bool>> {
        self.floor = greater(self.floor.take(), self.reach.floor(values)?);
        Ok(are_below(values, self.floor.as_ref())?
            .into_iter()
            .map(|is| !is)
            .collect())
    }

    pub fn add(&mut self, part: Window) -> Result<()> {
        self.rows += part.len();
        self.parts.push(part);
        if self.rows > self.room {
            let mut all = self.window()?;
            // Past the limit the run fails, unless a greater value follows and raises the floor
            // above them all.
            if all.len() > 2 * MAX_ROWS + 2 {
                all = all.shortened()?;
            }
            self.rows = all.len();
            self.room = 2 * all.len();
            self.parts = vec![all];
        }
        Ok(())
    }

    /// All that it has from the floor upwards.
    pub fn window(&mut self) -> Result<Window> {
        let all = Window::joined(&self.parts, &self.data_type)?;
        self.floor = greater(self.floor.take(), self.reach.floor(&all.values)?);
        all.at_or_above(self.floor.as_ref())
    }
}

impl Window {
    /// Just enough of the greatest rows, and of those with no value, to be still too many.
    fn shortened(&self) -> Result<Self> {
        let last_kept = from_top(&self.values, MAX_ROWS + 1)?;
        let is_above = super::values::are_above(&self.values, last_kept.as_ref())?;
        let is_below = are_below(&self.values, last_kept.as_ref())?;
        let mut room = [MAX_ROWS + 1; 2];
        let chosen = (0..self.len()).map(|row| {
            let room = &mut room[usize::from(self.values.is_null(row))];
            is_above[row]
                || !is_below[row] && room.checked_sub(1).map(|left| *room = left).is_some()
        });
        self.only(&chosen.collect::<Vec<_>>())
    }
}
