//! Reads and changes the fields of a step's rows.

use anabranch_pipeline::quote;
use itertools::Itertools;
use serde_json::{Map, json};

use super::Step;
use crate::sql;
use crate::value::{Kind, Value};
use crate::xml::Tag;

/// A field's name, as the stream spells it, and its value.
pub(crate) type Field = (String, Value);

impl Step<'_> {
    /// The name that `tag` gives a field.
    pub fn field_name(&mut self, tag: Tag<'_>) -> String {
        match tag.value() {
            None => self.refuse(tag, "lacks the name of a field", ""),
            Some(name) if name.contains("${") => self.refuse(
                tag,
                "has a variable in the name of a field",
                "write the name out",
            ),
            Some(_) => {}
        }
        tag.value().unwrap_or("?").to_owned()
    }

    /// The field that `tag` names.
    pub fn field(&mut self, tag: Tag<'_>) -> Field {
        let name = self.field_name(tag);
        self.field_called(&name, tag)
    }

    pub fn field_called(&mut self, name: &str, place: Tag<'_>) -> Field {
        let list = self
            .rows
            .listed_by
            .filter(|_| self.rows.is_open && self.rows.spelling(name).is_none());
        let list = list
            .and_then(|node| self.draft.nodes.get_mut(node))
            .filter(|node| node.verb == "rows");
        if let Some(columns) = list.and_then(|node| node.value["columns"].as_object_mut())
            && !columns.keys().any(|known| known.eq_ignore_ascii_case(name))
        {
            columns.insert(name.to_owned(), "text".into());
        }
        self.rows.field(name).unwrap_or_else(|| {
            if self.rows.has_failed && !self.rows.is_cut && place.value().is_some() {
                return self.lacking_field(name);
            }
            if place.value().is_some() {
                let help = anabranch_pipeline::Diagnostic::unknown(
                    "field",
                    name,
                    self.rows.names().map(String::as_str),
                )
                .help;
                self.refuse(
                    place,
                    &format!("gets no field `{name}`"),
                    &help.unwrap_or_default(),
                );
            }
            (name.to_owned(), Value::new(sql::name(name), Kind::Unknown))
        })
    }

    /// Kettle misses a field only when a row comes, so a file works for as long as no row takes its error hop.
    fn lacking_field(&mut self, name: &str) -> Field {
        self.differs(&format!(
            "gets no field `{name}`, and so fails at its first row, as in Kettle"
        ));
        let rule = quote::literal(&format!("there is a field {}", name.replace(',', " ")));
        self.emit("check", json!({"rules": {rule: "false"}}));
        (name.to_owned(), self.set(name, Value::null(Kind::Text)))
    }

    /// The fields that the elements at `path` name.
    pub fn fields(&mut self, path: &str) -> Vec<Field> {
        self.xml
            .all(path)
            .into_iter()
            .map(|tag| self.field(tag))
            .collect()
    }

    /// The fields that the elements at `path` name, or all fields if there are no such elements.
    pub fn fields_or_all(&mut self, path: &str) -> Vec<Field> {
        Some(self.fields(path))
            .filter(|fields| !fields.is_empty())
            .unwrap_or_else(|| self.all_fields())
    }

    /// Every field, for a step that must know them all.
    pub fn all_fields(&mut self) -> Vec<Field> {
        // Below another blocker, the fields are not known either.
        self.refuse_if_cut();
        if self.rows.is_open && !self.rows.lists_its_fields && self.draft.blockers.is_empty() {
            let help =
                "list the columns in the query above it, in place of `*`, and name each expression";
            self.refuse(
                self.xml.get("type"),
                "works on all fields, and they are not known",
                help,
            );
        }
        self.rows
            .fields
            .clone()
            .into_iter()
            .filter(|(name, _)| !self.temporary.contains(name))
            .collect()
    }

    /// Refuses rows that have lost some of their fields, for a step that takes all.
    pub fn refuse_if_cut(&mut self) {
        if self.rows.is_cut {
            let help = "give them the same fields, of the same types and in the same order, with a SelectValues step";
            self.refuse(
                self.xml.get("type"),
                "gets streams with different fields",
                help,
            );
        }
    }

    /// Replaces a field, or adds it. Later values see it.
    pub fn set(&mut self, name: &str, value: Value) -> Value {
        let name = self
            .rows
            .spelling(name)
            .map_or(name, String::as_str)
            .to_owned();
        if value.sql != sql::name(&name) {
            if self.pending.contains_key(&name) {
                self.flush();
            }
            self.pending.insert(name.clone(), value.sql.clone());
        }
        let differs = self.scope.setting("EMPTY_STRING_DIFFERS_FROM_NULL") == Some("Y");
        self.rows.put(
            &name,
            Value {
                may_be_empty: value.may_be_empty && !differs,
                ..value
            },
        );
        self.rows.fields[&name].clone()
    }

    /// Adds a field. As in Kettle, a name that is taken gets a number.
    pub fn add(&mut self, name: &str, value: Value) -> Value {
        self.set(&self.rows.free(name), value)
    }

    /// Sets fields to values that were all worked out from the row as it was.
    pub fn set_together(&mut self, mut fields: Vec<Field>) {
        let is_read_later = |index: usize| {
            let column = sql::name(&fields[index].0);
            self.rows.field(&fields[index].0).is_some()
                && fields[index + 1..]
                    .iter()
                    .any(|(_, it)| it.sql.contains(&column))
        };
        if (0..fields.len()).any(is_read_later) {
            fields.iter_mut().for_each(|(name, value)| {
                *value = self.temporary(&format!("new {name}"), value.clone())
            });
        }
        fields
            .into_iter()
            .for_each(|(name, value)| drop(self.set(&name, value)));
    }

    /// A name for a column that is dropped when the step ends.
    pub fn temporary_name(&mut self, purpose: &str) -> String {
        let mut names =
            (0..).map(|longer| format!("{purpose}_{}", "_".repeat(longer)).replace(' ', "_"));
        let name = names
            .find(|name| self.rows.spelling(name).is_none() && !self.temporary.contains(name))
            .unwrap_or_default();
        self.temporary.push(name.clone());
        name
    }

    /// Adds such a column.
    pub fn temporary(&mut self, purpose: &str, value: Value) -> Value {
        let name = self.temporary_name(purpose);
        self.set(&name, value)
    }

    /// The name of a column that holds `sql`: a field, or else a temporary one.
    pub fn column_for(&mut self, (name, value): &Field, sql: String) -> String {
        if sql == sql::name(name) {
            return name.clone();
        }
        let column = self.temporary_name(&format!("{name} key"));
        self.set(&column, Value::new(sql, value.kind));
        column
    }

    /// Has a field dropped when the step ends.
    pub fn discard(&mut self, name: &str) {
        self.rows
            .fields
            .entry(name.to_owned())
            .or_insert_with(|| Value::new(sql::name(name), Kind::Unknown));
        self.temporary.push(name.to_owned());
    }

    /// Adds the `derive` for what has been set.
    pub fn flush(&mut self) {
        let entries: Map<_, _> = self
            .pending
            .drain(..)
            .map(|(name, sql)| (name, sql.into()))
            .collect();
        if !entries.is_empty() {
            self.emit("derive", entries.into());
        }
    }

    /// Drops the temporary columns.
    pub fn tidy(&mut self) {
        self.remove(
            &self
                .rows
                .names()
                .filter(|name| self.temporary.contains(name))
                .cloned()
                .collect_vec(),
        );
    }

    /// Drops fields at once.
    pub fn remove(&mut self, names: &[String]) {
        self.flush();
        if !names.is_empty() {
            self.rows.fields.retain(|name, _| !names.contains(name));
            match self.rows.is_open
                || !self.rows.fields.is_empty()
                || !self.rows.originals.is_empty()
            {
                true => self.emit("drop", json!(names)),
                false => self.emit("select", json!([])),
            }
        }
    }

    /// Keeps only `fields`, in their order.
    pub fn select(&mut self, fields: Vec<Field>) {
        let term = |(name, value): &Field| match sql::name(name) {
            column if column == value.sql => column,
            column => format!("{} as {column}", value.sql),
        };
        if let Some(name) = fields.iter().map(|(name, _)| name).duplicates().next() {
            self.refuse(
                self.xml.get("type"),
                &format!("gives two fields the name `{name}`"),
                "",
            );
        }
        let mut terms = fields.iter().map(term).collect_vec();
        let origins = fields.iter().filter_map(|(_, value)| value.lazy.as_ref());
        let wanted = origins.map(|origin| origin.column()).collect_vec();
        let kept = self
            .rows
            .originals
            .iter()
            .filter(|it| wanted.contains(it))
            .cloned()
            .collect_vec();
        if self.rows.is_open
            || !terms
                .iter()
                .eq(self.rows.fields.values().map(|value| &value.sql))
        {
            terms.extend(kept.iter().map(|column| sql::name(column)));
            self.rows.originals = kept;
            self.emit("select", json!(terms));
        }
        self.replace_fields(fields);
    }

    /// Notes that the last verb has left exactly these fields.
    pub fn replace_fields(&mut self, fields: Vec<Field>) {
        (self.rows.fields, self.rows.is_open, self.rows.is_cut) = Default::default();
        fields
            .into_iter()
            .for_each(|(name, value)| self.rows.put(&name, value));
    }

    /// Renames fields where they stand.
    pub fn rename(&mut self, mut pairs: Vec<(Field, String)>) {
        pairs.retain(|((old, _), new)| old != new);
        if pairs.is_empty() {
            return;
        }
        self.emit(
            "rename",
            pairs
                .iter()
                .map(|((old, _), new)| (old.clone(), new.clone()))
                .collect(),
        );
        let mut fields = std::mem::take(&mut self.rows.fields);
        fields.extend(pairs.iter().map(|(field, _)| field.clone()));
        for (name, value) in fields {
            self.rows.put(
                pairs
                    .iter()
                    .find(|((old, _), _)| *old == name)
                    .map_or(&name, |(_, new)| new),
                value,
            );
        }
    }

    /// Puts null in place of each `''` that a source has given.
    pub fn empty_is_null(&mut self) {
        let has_text = self.rows.is_open
            || self
                .rows
                .fields
                .values()
                .any(|value| value.kind.may_be_text());
        if has_text && self.scope.setting("EMPTY_STRING_DIFFERS_FROM_NULL") != Some("Y") {
            self.emit("derive_each", json!({"text": "nullif(value, '')"}));
        }
    }

    /// A row for each item of `lists`, whose values say what the items are.
    pub fn explode(&mut self, lists: &[String], number: Option<&str>, keeps_empty: bool) {
        let mut options = json!({"columns": lists});
        number
            .iter()
            .for_each(|name| options["number"] = (*name).into());
        if keeps_empty {
            options["keep_empty"] = true.into();
        }
        self.emit("explode", options);
        number
            .iter()
            .for_each(|name| self.rows.put(name, Value::new("", Kind::Integer)));
    }

    /// Adds the field `name` with the SQL `value`, if there is a name.
    pub fn add_if_named(&mut self, name: Option<&str>, value: &str, kind: Kind) {
        name.iter()
            .for_each(|name| drop(self.add(&quote::literal(name), Value::new(value, kind))));
    }
}
