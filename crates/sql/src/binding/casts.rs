//! SQL's names for types, and casts to them.

use anabranch_core::types::{TEXT, field};
use anabranch_core::{Error, Result};
use arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{
    self, ArrayElemTypeDef, CharacterLength, ExactNumberInfo, TimezoneInfo,
};

use super::{Binder, unsupported};
use crate::typing::{INTERVAL, TIMESTAMP, timestamptz};

impl Binder<'_> {
    /// A lenient cast gives null for a value that does not convert.
    pub(super) fn cast(
        &mut self,
        value: Expr,
        to: &ast::DataType,
        is_lenient: bool,
    ) -> Result<Expr> {
        use ast::DataType as Sql;
        let typer = self.typer();
        let cast = |value, to: &DataType| match is_lenient {
            true => typer.try_cast(value, to),
            false => typer.cast(value, to),
        };
        match to {
            Sql::Varchar(Some(CharacterLength::IntegerLength { length, unit: None }))
            | Sql::CharacterVarying(Some(CharacterLength::IntegerLength { length, unit: None })) => {
                let length = lit(i64::try_from(*length).unwrap_or(i64::MAX));
                self.call("left", vec![cast(value, &TEXT)?, length])
            }
            Sql::Timestamp(Some(places @ 0..6), zone) => {
                let stride = 10_i64.pow(9 - *places as u32);
                let [half, under_half, stride] =
                    [stride / 2, stride / 2 - 1000, stride].map(|nanoseconds| {
                        lit(ScalarValue::IntervalMonthDayNano(Some(
                            IntervalMonthDayNano::new(0, 0, nanoseconds),
                        )))
                    });
                let time = cast(value, &data_type(&Sql::Timestamp(None, *zone))?)?;
                // A tie is rounded away from 1970.
                let is_early = typer.binary(time.clone(), Operator::Lt, lit("1970-01-01"))?;
                let added = typer.case(vec![(is_early, under_half)], Some(half))?;
                let later = typer.binary(time, Operator::Plus, added)?;
                self.call("date_bin", vec![stride, later])
            }
            Sql::JSON | Sql::JSONB => {
                let mut text = cast(value, &TEXT)?;
                if is_lenient {
                    let is_valid = self.call("json_valid", vec![text.clone()])?;
                    text = typer.case(vec![(is_valid, text)], None)?;
                }
                self.call("json_extract", vec![text, lit("$")])
            }
            _ => Ok(typer.without_json_mark(cast(value, &data_type(to)?)?)),
        }
    }
}

fn data_type(written: &ast::DataType) -> Result<DataType> {
    use ast::DataType as Sql;
    Ok(match written {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(None) => DataType::Int8,
        Sql::SmallInt(None) | Sql::Int2(None) => DataType::Int16,
        Sql::Int(None) | Sql::Integer(None) | Sql::Int4(None) => DataType::Int32,
        Sql::BigInt(None) | Sql::Int8(None) => DataType::Int64,
        Sql::TinyIntUnsigned(None) | Sql::UTinyInt => DataType::UInt8,
        Sql::SmallIntUnsigned(None) | Sql::USmallInt => DataType::UInt16,
        Sql::IntUnsigned(None) | Sql::IntegerUnsigned(None) => DataType::UInt32,
        Sql::BigIntUnsigned(None) | Sql::UBigInt => DataType::UInt64,
        Sql::HugeInt => DataType::Decimal128(38, 0),
        Sql::Real
        | Sql::Float4
        | Sql::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(..=24)) => {
            DataType::Float32
        }
        Sql::Double(ExactNumberInfo::None)
        | Sql::DoublePrecision
        | Sql::Float8
        | Sql::Float(ExactNumberInfo::Precision(..=53)) => DataType::Float64,
        Sql::Decimal(size) | Sql::Numeric(size) | Sql::Dec(size) => decimal(size)?,
        Sql::Text | Sql::String(None) | Sql::Varchar(None) | Sql::CharacterVarying(None) => TEXT,
        Sql::Char(None) | Sql::JSON | Sql::JSONB => TEXT,
        Sql::Bytea | Sql::Binary(None) | Sql::Varbinary(None) | Sql::Blob(None) => DataType::Binary,
        Sql::Date => DataType::Date32,
        Sql::Time(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            DataType::Time64(TimeUnit::Microsecond)
        }
        Sql::Timestamp(places @ (None | Some(6 | 9)), zone) => {
            let is_zoned = matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone);
            match if is_zoned { timestamptz() } else { TIMESTAMP } {
                DataType::Timestamp(_, zone) if *places == Some(9) => {
                    DataType::Timestamp(TimeUnit::Nanosecond, zone)
                }
                in_microseconds => in_microseconds,
            }
        }
        Sql::Datetime(None) => TIMESTAMP,
        Sql::Interval {
            fields: None,
            precision: None,
        } => INTERVAL,
        Sql::Array(
            ArrayElemTypeDef::AngleBracket(item) | ArrayElemTypeDef::SquareBracket(item, None),
        ) => DataType::new_list(data_type(item)?, true),
        Sql::Struct(parts, _) => {
            let fields = parts.iter().enumerate().map(|(index, part)| {
                let name = part
                    .field_name
                    .as_ref()
                    .map_or(format!("c{index}"), |it| it.value.clone());
                Ok(field(name, &data_type(&part.field_type)?))
            });
            DataType::Struct(fields.collect::<Result<_>>()?)
        }
        other => return unsupported(format!("cast(... as {})", other.to_string().to_lowercase())),
    })
}

fn decimal(size: &ExactNumberInfo) -> Result<DataType> {
    let (digits, places) = match *size {
        ExactNumberInfo::None => (38, 10),
        ExactNumberInfo::Precision(digits) => (digits, 0),
        ExactNumberInfo::PrecisionAndScale(digits, places) => (digits, places),
    };
    match digits {
        1..=38 if (0..=digits as i64).contains(&places) => {
            Ok(DataType::Decimal128(digits as u8, places as i8))
        }
        39..=76 if (0..=digits as i64).contains(&places) => {
            Ok(DataType::Decimal256(digits as u8, places as i8))
        }
        _ => Err(Error::user(
            "a decimal has 1 to 76 digits, and no more places than digits",
        )),
    }
}
