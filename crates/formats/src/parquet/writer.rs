//! Writes one Parquet file, encoding its row groups on all threads.

use std::io::BufWriter;

use anabranch_core::batches::blocks;
use anabranch_core::{Error, Result};
use futures::{StreamExt, TryStreamExt};
use parquet::basic;
use parquet::errors::ParquetError;

use super::encode;
use crate::files::compression::Compression;
use crate::format::writer::{Outlet, Rows};

const ROW_GROUP_ROWS: usize = 1 << 17;
const ROW_GROUP_BYTES: usize = 64 << 20;

pub(super) async fn write(
    Outlet {
        file,
        name,
        schema,
        resources,
    }: Outlet<'_>,
    compression: Compression,
    rows: Rows<'_>,
) -> Result<()> {
    let failed = |error| match error {
        ParquetError::External(cause) => Error::user(format!("{}: {cause}", name.display())),
        other => other.into(),
    };
    let compression = match compression {
        Compression::None => basic::Compression::UNCOMPRESSED,
        Compression::Gzip => basic::Compression::GZIP(basic::GzipLevel::default()),
        Compression::Zstd => {
            basic::Compression::ZSTD(basic::ZstdLevel::try_new(zstd::DEFAULT_COMPRESSION_LEVEL)?)
        }
        Compression::Snappy => basic::Compression::SNAPPY,
        Compression::Lz4 => basic::Compression::LZ4_RAW,
    };
    let writers = resources.writers;
    let group_bytes =
        (resources.memory / (writers.width() + 1)).min(writers.share_of(ROW_GROUP_BYTES));
    let groups = blocks(rows, move |rows, bytes| {
        rows >= ROW_GROUP_ROWS || bytes >= group_bytes
    });
    let mut encoded = writers
        .encode(groups, move |group| {
            Ok(encode::encode_row_group(&group, compression)?)
        })
        .boxed();

    let mut file =
        encode::file_writer(BufWriter::with_capacity(1 << 18, file), schema).map_err(failed)?;
    while let Some(chunks) = encoded.try_next().await? {
        encode::append_row_group(&mut file, chunks).map_err(failed)?;
    }
    file.close().map(drop).map_err(failed)
}
