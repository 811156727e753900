//! A part of a formula as SQL, and the conversions between a formula's types.

use crate::sql;
use crate::value::{Kind, Value};

/// The day that spreadsheets count from, in days before 1970.
const EPOCH_DAYS: i32 = 25_569;
const DAY_MILLIS: i32 = 86_400_000;
/// Spells a number with no more places than it needs.
const PLAIN_MASK: &str = "0.###############";

pub(super) type Parsed = Result<Term, String>;

#[derive(Clone)]
pub(super) struct Term {
    pub sql: String,
    pub kind: Kind,
    /// Whether it is a field, and nothing else.
    pub is_field: bool,
    /// Whether a null is a blank cell.
    pub may_be_blank: bool,
}

impl Term {
    pub fn new(sql: impl Into<String>, kind: Kind) -> Self {
        Self {
            sql: sql.into(),
            kind,
            is_field: false,
            may_be_blank: false,
        }
    }

    pub fn of_field(value: &Value, may_be_blank: bool) -> Self {
        Self {
            is_field: true,
            may_be_blank,
            ..Self::new(value.sql.clone(), value.kind)
        }
    }

    pub fn not_available() -> Self {
        Self::new("null", Kind::Unknown)
    }

    pub fn is_not_available(&self) -> bool {
        self.sql == "null"
    }

    fn or_blank(&self, sql: String, blank: &str) -> String {
        match self.may_be_blank {
            true => format!("coalesce({sql}, {blank})"),
            false => sql::operand(&sql),
        }
    }

    /// The type that it has as a number.
    pub fn number_kind(&self) -> Kind {
        match self.kind {
            Kind::Integer | Kind::Boolean => Kind::Integer,
            _ => Kind::Number,
        }
    }

    /// A time is the number of its day.
    pub fn number(&self) -> String {
        let sql = &self.sql;
        let number = match self.kind {
            Kind::Integer | Kind::Number => sql.clone(),
            Kind::Boolean => format!("as_bigint({sql})"),
            Kind::Date | Kind::Timestamp => self.day_number(),
            Kind::Unknown if self.is_not_available() => "cast(null as double)".to_owned(),
            Kind::Unknown => self.if_time(&self.day_number(), &format!("as_double({sql})")),
            _ => format!("cast({sql} as double)"),
        };
        self.or_blank(number, "0")
    }

    fn day_number(&self) -> String {
        format!("as_double({}) / {DAY_MILLIS} + {EPOCH_DAYS}", self.sql)
    }

    /// Chooses by the type that a database's column turns out to have.
    fn if_time(&self, yes: &str, no: &str) -> String {
        let is_time = format!(
            "typeof({}) in ('date', 'timestamp', 'timestamptz')",
            self.sql
        );
        sql::case([(is_time, yes.to_owned())], Some(no))
    }

    pub fn integer(&self) -> String {
        match self.number_kind() {
            Kind::Integer => self.number(),
            _ => format!("cast({} as bigint)", self.number()),
        }
    }

    pub fn text(&self) -> String {
        let sql = &self.sql;
        let text = match self.kind {
            Kind::Text => sql.clone(),
            Kind::Boolean => format!("upper(cast({sql} as text))"),
            Kind::Integer => format!("cast({sql} as text)"),
            Kind::Date | Kind::Timestamp => format!("as_text({}, '{PLAIN_MASK}')", self.number()),
            Kind::Unknown if !self.is_not_available() => self.if_time(
                &format!("as_text({}, '{PLAIN_MASK}')", self.day_number()),
                &format!("as_text({sql}, '{PLAIN_MASK}')"),
            ),
            _ => format!("as_text({sql}, '{PLAIN_MASK}')"),
        };
        self.or_blank(text, "''")
    }

    pub fn logical(&self) -> String {
        let logical = match self.kind {
            Kind::Boolean => self.sql.clone(),
            kind if kind.is_numeric() => format!("{} <> 0", sql::operand(&self.sql)),
            _ => format!("as_boolean({})", self.sql),
        };
        self.or_blank(logical, "false")
    }

    /// A number is that of a day.
    pub fn time(&self) -> String {
        match self.kind {
            Kind::Date | Kind::Timestamp => self.sql.clone(),
            kind if kind.is_numeric() => {
                format!(
                    "as_timestamp(as_bigint(({} - {EPOCH_DAYS}) * {DAY_MILLIS}))",
                    self.number()
                )
            }
            _ => format!("cast({} as timestamp)", self.sql),
        }
    }

    /// The same as a value of this `kind`.
    pub fn converted(&self, kind: Kind) -> String {
        match kind {
            _ if self.is_not_available() || self.kind == kind => self.sql.clone(),
            Kind::Text => self.text(),
            Kind::Boolean => self.logical(),
            Kind::Date | Kind::Timestamp => self.time(),
            Kind::Integer | Kind::Number | Kind::BigNumber => self.number(),
            Kind::Unknown | Kind::Binary => self.sql.clone(),
        }
    }

    /// The value of a field of this `kind`. Kettle cuts a fraction off an Integer, and Hop rounds it.
    pub fn into_result(self, kind: Kind, is_hop: bool) -> Value {
        let whole = Self {
            may_be_blank: false,
            ..self
        };
        let value = Value::new(whole.sql.clone(), whole.kind);
        match kind {
            _ if whole.is_not_available() => Value::null(kind),
            Kind::Unknown => value,
            Kind::Integer if !is_hop && !whole.kind.may_be_text() => {
                Value::new(whole.integer(), kind)
            }
            Kind::Text if whole.kind == Kind::Boolean => {
                Value::new(format!("cast({} as text)", whole.sql), kind)
            }
            Kind::Text if whole.kind.is_numeric() && !is_hop => Value::new(whole.text(), kind),
            Kind::Date | Kind::Timestamp if whole.kind.is_numeric() => {
                Value::new(whole.time(), kind)
            }
            _ if kind.is_numeric() && whole.kind.is_time() => {
                Value::new(whole.number(), Kind::Number).to(kind)
            }
            _ => value.to(kind),
        }
        .perhaps_empty()
    }
}
