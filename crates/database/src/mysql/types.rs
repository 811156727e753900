//! The types of MySQL and MariaDB, and their spelling of SQL.

use anabranch_engine::columns::{TEXT, arrow_type};
use anabranch_pipeline::ColumnType;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use itertools::Itertools;
use mysql_async::consts::{ColumnFlags, ColumnType as Wire};

use super::MySql;
use crate::column::{Column, Limit, Order, storable};
use crate::connection::Dialect;
use crate::table_name::TableName;

/// The comment that marks a `DATETIME` as an instant. A `TIMESTAMP` holds only the years from 1970 to 2038.
pub(super) const IS_INSTANT: &str = "UTC";
const BINARY_CHARSET: u16 = 63;
/// What a float has that was declared without a scale.
const ANY_DECIMALS: u8 = 31;
/// An index takes 3,072 bytes, so a key can have three such texts.
const KEY_LENGTH: usize = 255;

/// A column as a statement's description gives it, which does not say how it was declared.
pub(super) fn column(wire: &mysql_async::Column) -> Column {
    let (name, length, decimals) = (wire.name_str(), wire.column_length(), wire.decimals());
    let is_unsigned = wire.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let plain = |data_type| Column::new(&name, "", data_type);
    let fraction = Some(Limit::Fraction(decimals.into()));
    match wire.column_type() {
        Wire::MYSQL_TYPE_TINY if length == 1 && !is_unsigned => plain(DataType::Boolean),
        Wire::MYSQL_TYPE_BIT => plain(if length == 1 { DataType::Boolean } else { DataType::UInt64 }),
        // A number of two digits is compared with it as a year of this century.
        Wire::MYSQL_TYPE_YEAR => {
            Column { order: Order::Unknown, limit: Some(Limit::WholeYears), ..plain(DataType::Int32) }
        }
        Wire::MYSQL_TYPE_LONG if is_unsigned => plain(DataType::Int64),
        Wire::MYSQL_TYPE_TINY | Wire::MYSQL_TYPE_SHORT | Wire::MYSQL_TYPE_INT24 | Wire::MYSQL_TYPE_LONG => {
            plain(DataType::Int32)
        }
        Wire::MYSQL_TYPE_LONGLONG => plain(if is_unsigned { DataType::UInt64 } else { DataType::Int64 }),
        Wire::MYSQL_TYPE_FLOAT => {
            Column { limit: fraction.filter(|_| decimals < ANY_DECIMALS), ..plain(DataType::Float32) }
        }
        Wire::MYSQL_TYPE_DOUBLE => {
            Column { limit: fraction.filter(|_| decimals < ANY_DECIMALS), ..plain(DataType::Float64) }
        }
        Wire::MYSQL_TYPE_NEWDECIMAL | Wire::MYSQL_TYPE_DECIMAL => {
            // The length counts the point and the sign.
            let digits =
                length.saturating_sub(u32::from(decimals > 0) + u32::from(!is_unsigned)).max(decimals.into()).max(1);
            match u8::try_from(digits).ok().filter(|digits| *digits <= DECIMAL128_MAX_PRECISION) {
                Some(digits) => Column { is_printed: true, ..plain(DataType::Decimal128(digits, decimals as i8)) },
                None => Column { limit: fraction, ..Column::printed(&name, "") },
            }
        }
        Wire::MYSQL_TYPE_DATE | Wire::MYSQL_TYPE_NEWDATE => plain(DataType::Date32),
        Wire::MYSQL_TYPE_DATETIME => Column { limit: fraction, ..plain(arrow_type(ColumnType::Timestamp)) },
        Wire::MYSQL_TYPE_TIMESTAMP => Column { limit: fraction, ..plain(arrow_type(ColumnType::TimestampTz)) },
        Wire::MYSQL_TYPE_TIME => Column { limit: fraction, ..Column::printed(&name, "") },
        Wire::MYSQL_TYPE_JSON | Wire::MYSQL_TYPE_NULL => Column::printed(&name, ""),
        _ if wire.character_set() == BINARY_CHARSET => plain(DataType::Binary),
        _ => plain(TEXT),
    }
}

impl Dialect for MySql {
    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn mark(&self, _: usize, data_type: &DataType) -> String {
        match data_type {
            // Text would be compared as a double.
            DataType::Decimal128(precision, scale) => format!("CAST(? AS DECIMAL({precision},{scale}))"),
            DataType::Date32 => "CAST(? AS DATE)".to_owned(),
            DataType::Timestamp(..) => "CAST(? AS DATETIME(6))".to_owned(),
            _ => "?".to_owned(),
        }
    }

    // A cast to text would lose the bytes that are not UTF-8.
    fn printed(&self, expression: &str) -> String {
        format!("CONCAT({expression})")
    }

    fn after_order(&self) -> &'static str {
        "LIMIT 18446744073709551615"
    }

    fn new_column(&self, name: &str, data_type: &DataType, is_key: bool) -> Column {
        // By default, `a`, `A` and `a ` would be one key.
        let exact = if self.is_mariadb { "COLLATE utf8mb4_nopad_bin" } else { "COLLATE utf8mb4_0900_bin" };
        let stored = storable(data_type);
        let declared = match stored {
            DataType::Boolean => "BOOLEAN",
            DataType::Int16 => "SMALLINT",
            DataType::Int32 => "INT",
            DataType::Int64 => "BIGINT",
            DataType::UInt64 => "BIGINT UNSIGNED",
            DataType::Float32 => "FLOAT",
            DataType::Float64 => "DOUBLE",
            DataType::Decimal128(precision, scale) => &format!("DECIMAL({precision},{scale})"),
            DataType::Binary if is_key => &format!("VARBINARY({KEY_LENGTH})"),
            DataType::Binary => "LONGBLOB",
            DataType::Date32 => "DATE",
            DataType::Timestamp(_, None) => "DATETIME(6)",
            DataType::Timestamp(_, Some(_)) => &format!("DATETIME(6) COMMENT '{IS_INSTANT}'"),
            _ if matches!(data_type, DataType::Time32(_) | DataType::Time64(_)) => {
                return Column { limit: Some(Limit::Fraction(6)), ..Column::printed(name, "TIME(6)") };
            }
            _ if is_key => &format!("VARCHAR({KEY_LENGTH}) {exact}"),
            _ if data_type.is_nested() => "JSON",
            _ => &format!("LONGTEXT {exact}"),
        };
        Column::new(name, declared, stored)
    }

    // The target may have no index on the key, and a join without any compares all rows with all.
    fn create_staging(&self, table: &TableName, columns: &[Column], keys: &[String], _: bool) -> String {
        let index = columns.iter().filter(|column| keys.contains(&column.name)).map(|column| {
            let kind = column.declared.split([' ', '(']).next().unwrap_or_default().to_ascii_lowercase();
            let prefix = if kind.ends_with("text") || kind.ends_with("blob") { "(60)" } else { "" };
            format!("{}{prefix}", self.quote(&column.name))
        });
        let index = if keys.is_empty() { String::new() } else { format!(", INDEX ({})", index.format(", ")) };
        let columns = columns.iter().map(|column| format!("{} {} NULL", self.quote(&column.name), column.declared));
        format!("CREATE TABLE {} ({}{index})", self.table(table), columns.format(", "))
    }

    fn update(&self, target: &str, staging: &str, on: &str, values: &[(String, String)]) -> String {
        let values = values.iter().map(|(column, value)| format!("old_row.{column} = {value}")).join(", ");
        format!("UPDATE {target} AS old_row JOIN {staging} AS new_row ON {on} SET {values}")
    }

    fn rolls_back_definitions(&self) -> bool {
        false
    }
}
