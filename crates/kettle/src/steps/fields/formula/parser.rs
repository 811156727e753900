//! Reads a formula from left to right, and makes SQL of each part as it ends.

use super::term::{Parsed, Term};
use super::{functions, operators};
use crate::sql;
use crate::value::Kind;

const MAX_DEPTH: usize = 64;
/// Some parts stand twice in their SQL, so it can grow much faster than the formula.
const MAX_SQL_BYTES: usize = 1 << 20;
/// The operators, from those that bind least.
const LEVELS: [&[&str]; 5] = [
    &["<=", ">=", "<>", "=", "<", ">"],
    &["&"],
    &["+", "-"],
    &["*", "/"],
    &["^"],
];

pub(super) struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    is_hop: bool,
    /// The type of the formula's field, which tells whether a database's column is meant as a time.
    result: Kind,
    field: &'a dyn Fn(&str) -> Option<Term>,
}

impl<'a> Parser<'a> {
    pub fn new(
        text: &'a str,
        is_hop: bool,
        result: Kind,
        field: &'a dyn Fn(&str) -> Option<Term>,
    ) -> Self {
        Self {
            rest: text,
            depth: 0,
            is_hop,
            result,
            field,
        }
    }

    pub fn formula(mut self) -> Parsed {
        self.take("=");
        let term = self.operation(0)?;
        match self.rest.trim() {
            "" => Ok(term),
            _ => Err(self.unexpected()),
        }
    }

    fn unexpected(&self) -> String {
        match self.rest.trim().chars().take(20).collect::<String>() {
            end if end.is_empty() => "it ends too soon".to_owned(),
            rest => format!("`{rest}` is not understood"),
        }
    }

    fn take(&mut self, sign: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(sign);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self
            .rest
            .split_at(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn expect(&mut self, sign: &str) -> Result<(), String> {
        self.take(sign)
            .then_some(())
            .ok_or_else(|| self.unexpected())
    }

    fn operation(&mut self, level: usize) -> Parsed {
        let Some(signs) = LEVELS.get(level) else {
            return self.signed();
        };
        let mut left = self.operation(level + 1)?;
        while let Some(sign) = signs.iter().find(|sign| self.take(sign)) {
            let right = self.operation(level + 1)?;
            left = operators::apply(&left, sign, &right, self.is_hop, self.result);
        }
        match left.sql.len() > MAX_SQL_BYTES {
            true => Err("it is too large".to_owned()),
            false => Ok(left),
        }
    }

    fn signed(&mut self) -> Parsed {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("it nests more than {MAX_DEPTH} deep"));
        }
        let mut term = if self.take("-") {
            let term = self.signed()?;
            Term::new(format!("-{}", term.number()), term.number_kind())
        } else if self.take("+") {
            self.signed()?
        } else {
            self.primary()?
        };
        while self.take("%") {
            term = Term::new(format!("{} / 100", term.number()), Kind::Number);
        }
        self.depth -= 1;
        Ok(term)
    }

    fn primary(&mut self) -> Parsed {
        if self.take("(") {
            let term = self.operation(0)?;
            return self.expect(")").map(|()| term);
        }
        if self.take("[") {
            let name = self.take_while(|c| c != ']');
            self.expect("]")?;
            return (self.field)(name.trim_matches('"'))
                .ok_or_else(|| format!("there is no field `{name}`"));
        }
        if self.take("\"") {
            return self.text();
        }
        self.rest = self.rest.trim_start();
        let word = self.take_while(|c| c.is_ascii_alphanumeric() || c == '.' || c == '_');
        match word.to_uppercase().as_str() {
            "" => Err(self.unexpected()),
            _ if word.parse::<i64>().is_ok() => Ok(Term::new(word, Kind::Integer)),
            _ if word.parse::<f64>().is_ok_and(f64::is_finite) => {
                Ok(Term::new(format!("cast({word} as double)"), Kind::Number))
            }
            name if self.take("(") => functions::call(name, &self.arguments()?, self.is_hop),
            name @ ("TRUE" | "FALSE") => functions::call(name, &[], self.is_hop),
            _ => Err(format!("`{word}` is not understood")),
        }
    }

    /// What follows an opening quote. Two quotes stand for one.
    fn text(&mut self) -> Parsed {
        let mut text = self.take_while(|c| c != '"').to_owned();
        while let Some(rest) = self.rest.strip_prefix("\"\"") {
            self.rest = rest;
            text.extend(["\"", self.take_while(|c| c != '"')]);
        }
        self.expect("\"")?;
        Ok(Term::new(sql::text(&text), Kind::Text))
    }

    fn arguments(&mut self) -> Result<Vec<Term>, String> {
        let mut arguments = Vec::new();
        while !self.take(")") {
            if !arguments.is_empty() && !self.take(";") {
                self.expect(",")?;
            }
            arguments.push(self.operation(0)?);
        }
        Ok(arguments)
    }
}
