//! Finds the groups of a step's rows.

use itertools::Itertools;
use serde_json::{Map, json};

use super::{Field, Step};
use crate::sql;
use crate::value::{Kind, Value};

impl Step<'_> {
    /// The columns on which the rows with equal `keys` agree.
    pub fn groups(&mut self, keys: &[Field]) -> Vec<String> {
        if self.is_parallel() && !self.is_partitioned_by_one_of(keys) {
            self.differs("works on all rows of each group, where each of Kettle's copies would see only its own share");
        }
        keys.iter()
            .map(|key| self.column_for(key, key.1.key()))
            .unique()
            .collect()
    }

    /// The keys of a step that takes only neighbours for a group, which is no matter if the rows
    /// are sorted.
    pub fn runs(&mut self, keys: &[Field]) -> Vec<String> {
        if self.rows.is_clustered_by(keys) {
            return self.groups(keys);
        }
        if self.is_parallel() {
            // Which rows are neighbours in a copy is chance.
            if self.is_partitioned_by_one_of(keys) {
                self.differs(
                    "groups all rows that have one key, where Kettle would group only those that follow one another",
                );
            }
            return self.groups(keys);
        }
        let number = self.temporary_name("run");
        self.emit(
            "runs",
            json!({"of": keys.iter().map(|(_, key)| key.key()).collect_vec(), "number": number}),
        );
        self.rows.put(&number, Value::new("", Kind::Integer));
        vec![number]
    }

    /// The rows that agree on `columns`, as a window with a `frame`.
    pub fn over(columns: &[String], frame: &str) -> String {
        sql::over(
            &columns.iter().map(|column| sql::name(column)).collect_vec(),
            frame,
        )
    }

    /// Gives a row for each value of the columns `by`, in the order of their first rows. It has the
    /// `kept` fields of the group's last row, and then `values`.
    pub fn aggregate(&mut self, by: &[String], kept: &[Field], values: Vec<Field>) {
        let last = kept.iter().filter(|(name, _)| !by.contains(name));
        let last = last.map(|(name, value)| {
            (
                name.clone(),
                Value {
                    sql: format!("last_value({})", value.sql),
                    ..value.clone()
                },
            )
        });
        let keys = by
            .iter()
            .filter_map(|name| self.rows.field(name))
            .collect_vec();
        let last = last.collect_vec();
        let mut options = json!({});
        self.flush();
        self.replace_fields([keys, last.clone()].concat());
        let (mut entries, mut wanted): (Map<_, _>, _) = Default::default();
        entries.extend(
            last.into_iter()
                .map(|(name, value)| (name, value.sql.into())),
        );
        Vec::extend(&mut wanted, kept.iter().map(|(name, _)| name.clone()));
        for (name, value) in values {
            let name = self.rows.free(&name);
            entries.insert(name.clone(), value.sql.clone().into());
            self.rows.put(&name, value);
            wanted.push(name);
        }
        if !by.is_empty() {
            options["by"] = by.iter().map(|name| sql::name(name)).collect();
        }
        if !entries.is_empty() {
            options["values"] = entries.into();
        }
        if !by.is_empty() {
            options["keep_order"] = true.into();
        }
        self.emit("aggregate", options);
        self.select(
            wanted
                .iter()
                .filter_map(|name| self.rows.field(name))
                .collect(),
        );
    }

    /// Keeps the first row of each value of `columns`.
    pub fn keep_firsts(&mut self, columns: &[String]) {
        self.emit("distinct", json!({"by": columns, "keep_order": true}));
    }
}
