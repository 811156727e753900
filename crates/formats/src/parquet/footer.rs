//! Opens a Parquet file's footer so that the library gives each value as it is stored.
//!
//! The library drops the months of an interval, wraps an INT96 past the year 2262, and knows no
//! UUID. So such leaves are declared to be plain bytes, and get a [`Label`] by which `types`
//! converts them.

use std::sync::Arc;

use anabranch_core::columns::schema_of;
use anabranch_core::types::{TEXT, canonical, parts, with_parts};
use anabranch_storage::Blob;
use arrow::datatypes::{DataType, Field};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataBuilder, ParquetMetaDataReader,
};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::ipc::check_schema_message;
use crate::types::Label;

/// Nested values are walked by recursion. Arrow's own reader has such a limit.
const MAX_LEVELS: usize = 100;

/// A file's footer, set to decode text straight into views.
pub fn parquet_footer(file: &Blob, pages: PageIndexPolicy) -> Result<ArrowReaderMetadata> {
    let metadata = ParquetMetaDataReader::new()
        .with_page_index_policy(pages)
        .parse_and_finish(file)?;
    let stored = metadata.file_metadata().schema_descr_ptr();
    if stored
        .columns()
        .iter()
        .any(|leaf| leaf.path().parts().len() > MAX_LEVELS)
    {
        return Err(ParquetError::General(format!(
            "a column is nested more than {MAX_LEVELS} deep"
        )));
    }
    let mut pairs = metadata
        .file_metadata()
        .key_value_metadata()
        .into_iter()
        .flatten();
    let hint = pairs
        .find(|pair| pair.key == ARROW_SCHEMA_META_KEY)
        .and_then(|pair| BASE64_STANDARD.decode(pair.value.as_ref()?).ok());
    hint.map_or(Ok(()), |message| check_schema_message(&message))
        .map_err(ParquetError::General)?;

    let inferred = parquet::arrow::parquet_to_arrow_schema(
        &stored,
        metadata.file_metadata().key_value_metadata(),
    )?;
    let mut leaves = stored.columns().iter().map(|leaf| leaf.self_type());
    let fields = schema_of(
        inferred
            .fields()
            .iter()
            .map(|column| as_decoded(column, &mut leaves)),
    );
    let root = with_leaves(&stored.root_schema_ptr(), &mut as_read)?;
    ArrowReaderMetadata::try_new(
        Arc::new(with_root(metadata, root)),
        ArrowReaderOptions::new().with_schema(fields),
    )
}

/// The same tree, with what `change` gives in the place of a leaf.
pub(super) fn with_leaves(
    node: &TypePtr,
    change: &mut dyn FnMut(&Type) -> Result<Option<Type>>,
) -> Result<TypePtr> {
    Ok(match node.as_ref() {
        Type::PrimitiveType { .. } => change(node)?.map_or_else(|| node.clone(), Arc::new),
        Type::GroupType { basic_info, fields } => {
            let fields = fields
                .iter()
                .map(|field| with_leaves(field, change))
                .collect::<Result<_>>()?;
            Arc::new(Type::GroupType {
                basic_info: basic_info.clone(),
                fields,
            })
        }
    })
}

/// A leaf in the place of `old`, which has yet to get its annotation.
pub(super) fn leaf_like(
    old: &Type,
    physical: PhysicalType,
    length: i32,
) -> parquet::schema::types::PrimitiveTypeBuilder<'_> {
    let info = old.get_basic_info();
    let leaf = Type::primitive_type_builder(info.name(), physical).with_length(length);
    leaf.with_repetition(info.repetition())
        .with_id(info.has_id().then(|| info.id()))
}

fn is_enum(leaf: &Type) -> bool {
    leaf.get_basic_info().converted_type() == ConvertedType::ENUM
}

fn as_read(leaf: &Type) -> Result<Option<Type>> {
    if leaf.get_physical_type() == PhysicalType::INT96
        || leaf.get_basic_info().converted_type() == ConvertedType::INTERVAL
    {
        return leaf_like(leaf, PhysicalType::FIXED_LEN_BYTE_ARRAY, 12)
            .build()
            .map(Some);
    }
    let as_text = || {
        leaf_like(leaf, PhysicalType::BYTE_ARRAY, -1)
            .with_logical_type(Some(LogicalType::String))
            .build()
    };
    is_enum(leaf).then(as_text).transpose()
}

/// The field into which the library is to decode `inferred`, whose leaves are the next of `leaves`.
fn as_decoded(inferred: &Field, leaves: &mut dyn Iterator<Item = &Type>) -> Field {
    let data_type = inferred.data_type();
    if data_type.is_nested() {
        let parts = parts(data_type)
            .into_iter()
            .map(|part| as_decoded(part, leaves))
            .collect();
        return inferred
            .clone()
            .with_data_type(with_parts(data_type, parts));
    }
    let Some(leaf) = leaves.next() else {
        return inferred.clone();
    };
    let info = leaf.get_basic_info();
    match canonical(data_type) {
        DataType::Timestamp(_, zone) if leaf.get_physical_type() == PhysicalType::INT96 => {
            Label::Int96 {
                is_utc: zone.is_some(),
            }
            .put_on(inferred)
        }
        _ if info.converted_type() == ConvertedType::INTERVAL => Label::Interval.put_on(inferred),
        _ if info.logical_type_ref() == Some(&LogicalType::Uuid) => Label::Uuid.put_on(inferred),
        plain if is_enum(leaf) || plain == TEXT && info.converted_type() == ConvertedType::UTF8 => {
            inferred.clone().with_data_type(TEXT)
        }
        _ if let DataType::Dictionary(_, values) = data_type => {
            inferred.clone().with_data_type((**values).clone())
        }
        _ => inferred.clone(),
    }
}

/// The same metadata under another schema. The count of rows is that of the row groups, since some
/// writers give 0.
fn with_root(metadata: ParquetMetaData, root: TypePtr) -> ParquetMetaData {
    let old = metadata.file_metadata();
    let file = FileMetaData::new(
        old.version(),
        metadata
            .row_groups()
            .iter()
            .fold(0, |rows: i64, group| rows.saturating_add(group.num_rows())),
        old.created_by().map(str::to_owned),
        None,
        Arc::new(SchemaDescriptor::new(root)),
        old.column_orders().cloned(),
    );
    let mut old = metadata.into_builder();
    let new = ParquetMetaDataBuilder::new(file).set_row_groups(old.take_row_groups());
    new.set_column_index(old.take_column_index())
        .set_offset_index(old.take_offset_index())
        .build()
}
