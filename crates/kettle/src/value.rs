//! An expression with what Kettle would know of it, and Kettle's conversions between its types.

use std::rc::Rc;

use anabranch_masks::{NumberMask, TimeMask, parse_boolean};

use crate::sql;
use crate::xml::Tag;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A database's column. Only what fits every type is done to it.
    #[default]
    Unknown,
    Integer,
    Number,
    BigNumber,
    Date,
    Timestamp,
    Text,
    Boolean,
    Binary,
}

/// How a value is spelt as text.
#[derive(Clone, Default)]
pub(crate) struct Format {
    pub mask: String,
    pub decimal: Option<char>,
    pub group: Option<char>,
    pub currency: String,
    pub rounding: String,
}

#[derive(Clone, Default)]
pub(crate) struct Value {
    pub sql: String,
    pub kind: Kind,
    pub format: Format,
    /// The width that a text file gives it.
    pub length: Option<i64>,
    /// Whether it can be `''`, which compares as null does.
    pub may_be_empty: bool,
    /// A sort that ignores letter case leaves this on its keys, for every later comparison.
    pub ignores_case: bool,
    /// The value's place among the keys by which the rows are sorted.
    pub sort_rank: Option<usize>,
    /// What stands for it in a database's query, if it is the same in every row.
    pub in_query: Option<String>,
    /// Set while a lazily converted field is as it was read.
    pub lazy: Option<Rc<Origin>>,
    /// Set if the rows have the name of each of these files, which are options of a `files`.
    pub files: Option<Rc<Vec<serde_json::Value>>>,
}

/// How a lazily converted field was read.
pub(crate) struct Origin {
    /// The names of its step and its field.
    pub key: (String, String),
    pub format: Format,
    pub size: [i64; 2],
    pub trims: bool,
    pub encoding: String,
}

impl Origin {
    /// The column that has the text, if a step below wants it.
    pub fn column(&self) -> String {
        format!("{} as read", self.key.1)
    }
}

impl Kind {
    /// By its name or its number. `None` for Kettle's `None`, and for a type that has no counterpart.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "string" | "2" => Self::Text,
            "integer" | "5" => Self::Integer,
            "number" | "1" => Self::Number,
            "bignumber" | "6" => Self::BigNumber,
            "date" | "3" => Self::Date,
            "timestamp" | "9" => Self::Timestamp,
            "boolean" | "4" => Self::Boolean,
            "binary" | "8" => Self::Binary,
            _ => return None,
        })
    }

    pub fn column_type(self) -> &'static str {
        match self {
            Self::Unknown | Self::Text => "text",
            Self::Integer => "bigint",
            Self::Number => "double",
            Self::BigNumber => "decimal(38,12)",
            Self::Date | Self::Timestamp => "timestamp",
            Self::Boolean => "boolean",
            Self::Binary => "binary",
        }
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Integer | Self::Number | Self::BigNumber)
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }

    pub fn may_be_text(self) -> bool {
        matches!(self, Self::Text | Self::Unknown)
    }

    /// The type that holds the values of both.
    pub fn common(self, other: Self) -> Self {
        let are_alike =
            self.is_numeric() && other.is_numeric() || self.is_time() && other.is_time();
        match (self, other) {
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            _ if self == other || are_alike => self.max(other),
            _ => Self::Text,
        }
    }

    /// Refuses a mask that no value of this type could be read or written by.
    pub fn check(self, format: &Format) -> Result<(), String> {
        match self {
            _ if self.is_time() => TimeMask::new(&format.mask).map(drop),
            _ if self.is_numeric() => NumberMask::new(&format.mask, &format.symbols()).map(drop),
            _ => Ok(()),
        }
    }

    /// The value that `text` spells, as a pipeline file would have it.
    pub fn parse(self, text: &str, format: &Format) -> Result<String, String> {
        let parsed = match self {
            Self::Unknown | Self::Text => Some(text.to_owned()),
            Self::Binary => Some(text.bytes().map(|byte| format!("{byte:02x}")).collect()),
            Self::Boolean => Some(parse_boolean(text).to_string()),
            Self::Date | Self::Timestamp => {
                let standard = ["yyyy-MM-dd HH:mm:ss.SSSSSSSSS", "yyyy-MM-dd HH:mm:ss"];
                let masks = standard
                    .into_iter()
                    .filter(|_| self == Self::Timestamp)
                    .chain([format.mask.as_str()]);
                let masks = masks.map(TimeMask::new).collect::<Result<Vec<_>, _>>()?;
                masks
                    .iter()
                    .find_map(|mask| mask.parse(text))
                    .map(|time| time.to_string())
            }
            Self::Integer => NumberMask::new(&format.mask, &format.symbols())?
                .parse(text)
                .and_then(|number| {
                    Some(number.split('.').next()?.parse::<i64>().ok()?.to_string())
                }),
            Self::Number | Self::BigNumber => {
                NumberMask::new(&format.mask, &format.symbols())?.parse(text)
            }
        };
        let mask = if format.mask.is_empty() {
            String::new()
        } else {
            format!(" by the mask `{}`", format.mask)
        };
        parsed.ok_or_else(|| format!("`{text}` cannot be read as {self:?}{mask}"))
    }
}

impl Format {
    /// The format of a field, under any of the names that steps give its parts.
    pub fn of(field: Tag<'_>) -> Self {
        let first = |path| field.text(path).and_then(|text| text.chars().next());
        let text = |path| field.text(path).unwrap_or_default().to_owned();
        Self {
            mask: text("format|conversion_mask|mask|target_format|case_value_format"),
            decimal: first("decimal|decimal_symbol|target_decimal_symbol|case_value_decimal"),
            group: first("group|grouping_symbol|target_grouping_symbol|case_value_group"),
            currency: text("currency|currency_symbol|target_currency_symbol"),
            rounding: field.code("roundingType").replace("half_even", ""),
        }
    }

    /// This format's own parts, and the `other`'s where it has none.
    pub fn or(self, other: &Self) -> Self {
        let either = |ours: String, theirs: &String| {
            if ours.is_empty() {
                theirs.clone()
            } else {
                ours
            }
        };
        Self {
            mask: either(self.mask, &other.mask),
            decimal: self.decimal.or(other.decimal),
            group: self.group.or(other.group),
            currency: either(self.currency, &other.currency),
            rounding: either(self.rounding, &other.rounding),
        }
    }

    /// A number that a source gives a length and no mask is written with a sign's place, and filled
    /// with zeros.
    pub fn or_filled(self, kind: Kind, field: Tag<'_>) -> Self {
        let count = |path| {
            field
                .number(path)
                .and_then(|count| usize::try_from(count).ok())
                .map(|count| count.min(100))
        };
        let Some(length @ 1..) = count("length").filter(|_| kind.is_numeric()) else {
            return self;
        };
        let digits = match (kind, count("precision")) {
            (Kind::Integer, _) => "0".repeat(length),
            (_, None) => format!("{}.00", "0".repeat(length)),
            (_, Some(places)) => format!(
                "{}.{}",
                "0".repeat(length.saturating_sub(places)),
                "0".repeat(places)
            ),
        };
        self.or(&Self {
            mask: format!(" {digits};-{digits}"),
            ..Self::default()
        })
    }

    /// Whether it spells each number as the `other` does.
    pub fn is_like(&self, other: &Self) -> bool {
        self.mask == other.mask
            && self.symbols() == other.symbols()
            && (self.mask.is_empty() || self.group == other.group)
    }

    /// As the `as_` functions take them.
    pub fn symbols(&self) -> String {
        let decimal = self
            .decimal
            .unwrap_or(if self.group == Some('.') { ',' } else { '.' });
        let group = self.group.unwrap_or(if decimal == ',' { '.' } else { ',' });
        let currency = if self.mask.contains('¤') {
            self.currency.as_str()
        } else {
            ""
        };
        Some(format!("{decimal}{group}{currency}"))
            .filter(|symbols| symbols != ".,")
            .unwrap_or_default()
    }
}

impl Value {
    pub fn new(sql: impl Into<String>, kind: Kind) -> Self {
        Self {
            sql: sql.into(),
            kind,
            ..Self::default()
        }
    }

    pub fn null(kind: Kind) -> Self {
        Self::new(
            if kind == Kind::Unknown {
                "null".into()
            } else {
                format!("cast(null as {})", kind.column_type())
            },
            kind,
        )
    }

    /// The constant that [`Kind::parse`] has given.
    pub fn literal(plain: &str, kind: Kind) -> Self {
        let quoted = sql::text(plain);
        let is_empty = plain.is_empty();
        let sql = match kind {
            Kind::Unknown | Kind::Text => quoted.clone(),
            Kind::Integer | Kind::Boolean => plain.to_owned(),
            Kind::Date | Kind::Timestamp => format!("timestamp {quoted}"),
            Kind::Binary => format!("decode({quoted}, 'hex')"),
            _ if plain.contains(char::is_alphabetic) => {
                format!("cast({quoted} as {})", kind.column_type())
            }
            Kind::Number | Kind::BigNumber => format!("cast({plain} as {})", kind.column_type()),
        };
        let in_query = match kind {
            Kind::Integer | Kind::Number | Kind::BigNumber | Kind::Boolean => {
                Some(plain.to_owned())
            }
            // MySQL would take a backslash for an escape.
            _ => {
                Some(quoted).filter(|_| kind != Kind::Binary && !is_empty && !plain.contains('\\'))
            }
        };
        Self {
            may_be_empty: is_empty,
            in_query,
            ..Self::new(sql, kind)
        }
    }

    pub fn is_null(&self) -> bool {
        self.sql == Self::null(self.kind).sql
    }

    /// Another value of the same type and format.
    pub fn with(&self, sql: impl Into<String>) -> Self {
        Self {
            sql: sql.into(),
            sort_rank: None,
            in_query: None,
            lazy: None,
            files: None,
            ..self.clone()
        }
    }

    pub fn formatted(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// A text that an operation may have left with nothing in it.
    pub fn perhaps_empty(self) -> Self {
        Self {
            may_be_empty: self.kind.may_be_text(),
            ..self
        }
    }

    pub fn operand(&self) -> String {
        sql::operand(&self.sql)
    }

    /// With null in place of `''`.
    pub fn or_null(&self) -> Self {
        if !self.may_be_empty {
            return self.clone();
        }
        Self {
            may_be_empty: false,
            ..self.with(format!("nullif({}, '')", self.sql))
        }
    }

    /// What is sorted, grouped and compared.
    pub fn key(&self) -> String {
        match (self.ignores_case, self.kind) {
            (true, Kind::Text) => format!("lower({})", self.or_null().sql),
            (true, Kind::Unknown) => format!("fold_case({})", self.or_null().sql),
            _ => self.or_null().sql,
        }
    }

    /// The `other` as it is compared with this: in this one's type and letter case.
    pub fn comparable(&self, other: &Self) -> String {
        let is_widened =
            self.kind == Kind::Integer && other.kind == Kind::Number || other.kind == Kind::Unknown;
        let converted = if is_widened {
            other.clone()
        } else {
            other.to(self.kind)
        };
        Self {
            ignores_case: self.ignores_case,
            ..converted
        }
        .key()
    }

    /// Converted by its own format.
    pub fn to(&self, kind: Kind) -> Self {
        self.converted(kind, "")
    }

    /// Converts the value to `kind`, with null for one that cannot be converted.
    pub fn try_to(&self, kind: Kind) -> Self {
        self.converted(
            kind,
            if kind.is_numeric() || kind.is_time() {
                "try_"
            } else {
                ""
            },
        )
    }

    fn converted(&self, kind: Kind, prefix: &str) -> Self {
        if kind == Kind::Unknown
            || self.kind.column_type() == kind.column_type() && self.kind != Kind::Unknown
        {
            return Self {
                kind: if kind == Kind::Unknown {
                    self.kind
                } else {
                    kind
                },
                ..self.clone()
            };
        }
        let Format { mask, rounding, .. } = &self.format;
        let symbols = self.format.symbols();
        let from_text = self.kind.may_be_text();
        let options: &[&str] = match (self.kind, kind) {
            (Kind::Boolean | Kind::Binary, _) | (_, Kind::Boolean | Kind::Binary) => &[],
            (Kind::Timestamp, Kind::Text) if mask.is_empty() => &["yyyy/MM/dd HH:mm:ss.SSSSSSSSS"],
            (Kind::Date | Kind::Timestamp, Kind::Text) => &[mask],
            (_, Kind::Text) => &[mask, &symbols, rounding],
            (_, Kind::Date | Kind::Timestamp) if from_text => &[mask],
            _ if from_text => &[mask, &symbols],
            _ => &[],
        };
        let leniency = if from_text && !matches!(kind, Kind::Text | Kind::Binary) {
            "java_"
        } else {
            ""
        };
        let function = format!(
            "{prefix}{leniency}as_{}",
            kind.column_type().split('(').next().unwrap_or_default()
        );
        let sql = match (self.kind, kind) {
            _ if self.is_null() => Self::null(kind).sql,
            (Kind::Boolean, Kind::Text) if self.length >= Some(3) => {
                format!("cast({} as text)", self.sql)
            }
            _ => sql::call(&function, &self.sql, options),
        };
        Self {
            format: self.format.clone(),
            length: self.length,
            ..Self::new(sql, kind)
        }
    }

    /// As text by its mask.
    pub fn text(&self) -> String {
        self.to(Kind::Text).sql
    }

    /// As text the way that Java would print it, with no mask.
    pub fn plain_text(&self) -> String {
        match self.kind {
            Kind::Number => format!("cast({} as text)", self.sql),
            _ => self.clone().formatted(Format::default()).text(),
        }
    }
}
