//! The checksums that DataFusion lacks. Text is summed as UTF-8.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array, ListArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use sha1::{Digest, Sha1};

use super::{Arguments, Function, Kind};

const BYTES: &[(&str, Kind)] = &[("value", Kind::Bytes)];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("sha1", BYTES, |_| DataType::Binary, sha1),
    Function::new(
        "crc32",
        BYTES,
        |_| DataType::Int64,
        |values| checksum(values, crc32fast::hash),
    ),
    Function::new(
        "adler32",
        BYTES,
        |_| DataType::Int64,
        |values| checksum(values, adler2::adler32_slice),
    ),
    Function::new(
        "byte_values",
        BYTES,
        |_| DataType::new_list(DataType::Int64, true),
        byte_values,
    ),
];

fn sha1(arguments: &Arguments) -> Result<ArrayRef> {
    let values = arguments.array(0).as_binary::<i32>();
    arguments.each::<BinaryArray, _>(|row| Ok(Some(Sha1::digest(values.value(row)))))
}

fn checksum(arguments: &Arguments, of: fn(&[u8]) -> u32) -> Result<ArrayRef> {
    let values = arguments.array(0).as_binary::<i32>();
    arguments.each::<Int64Array, i64>(|row| Ok(Some(of(values.value(row)).into())))
}

fn byte_values(arguments: &Arguments) -> Result<ArrayRef> {
    let values = arguments.array(0).as_binary::<i32>().iter();
    let lists = values.map(|bytes| Some(bytes?.iter().map(|byte| Some(i64::from(*byte)))));
    Ok(Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(
        lists,
    )))
}
