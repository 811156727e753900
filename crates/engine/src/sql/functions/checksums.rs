//! The checksums that DataFusion lacks. Text is summed as UTF-8.

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use sha1::{Digest, Sha1};

use super::{Arguments, Function, Kind};

const BYTES: &[(&str, Kind)] = &[("value", Kind::Bytes)];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("sha1", BYTES, |_| DataType::Binary, sha1),
    Function::new("crc32", BYTES, |_| DataType::Int64, |values| checksum(values, crc32fast::hash)),
    Function::new("adler32", BYTES, |_| DataType::Int64, |values| checksum(values, adler2::adler32_slice)),
];

fn sha1(arguments: &Arguments) -> Result<ArrayRef> {
    let values = arguments.array(0).as_binary::<i32>();
    arguments.each::<BinaryArray, _>(|row| Ok(Some(Sha1::digest(values.value(row)))))
}

fn checksum(arguments: &Arguments, of: fn(&[u8]) -> u32) -> Result<ArrayRef> {
    let values = arguments.array(0).as_binary::<i32>();
    arguments.each::<Int64Array, i64>(|row| Ok(Some(of(values.value(row)).into())))
}
