//! A step's copies, partitioning and cluster.

use anabranch_pipeline::quote;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::sql;
use crate::step::{Field, Step};
use crate::stream::Partitioning;
use crate::value::{Kind, Value};
use crate::xml::Tag;

impl Step<'_> {
    pub fn is_partitioned(&self) -> bool {
        self.xml.get("partitioning/method").is_set()
            && self.xml.text("partitioning/schema_name").is_some()
    }

    /// Whether Kettle runs it in more than one copy.
    pub fn is_parallel(&self) -> bool {
        let has_copies = self
            .xml
            .text("copies")
            .is_some_and(|copies| !["0", "1"].contains(&copies.trim()));
        has_copies || self.is_partitioned() || self.xml.text("cluster_schema").is_some()
    }

    pub fn is_partitioned_by_one_of(&self, keys: &[Field]) -> bool {
        let key = self
            .xml
            .text("partitioning/field_name")
            .filter(|_| self.is_partitioned());
        key.is_some_and(|key| keys.iter().any(|(name, _)| name.eq_ignore_ascii_case(key)))
    }

    /// Ends a source. Its rows come once, whatever its copies.
    pub fn place_source(&mut self) {
        if self.is_parallel() && !self.xml.is("parallel") {
            self.differs("gives its rows once, where each of Kettle's copies would give them all");
        }
        let key = self.xml.text("partitioning/field_name");
        if key.is_none_or(|key| self.rows.field(key).is_some()) {
            self.place();
        }
    }

    /// Brings the rows to the step's partitions, unless they are there.
    pub fn place(&mut self) {
        self.partition(None);
    }

    /// The name and the number of each row's partition.
    pub fn partition_of_row(&mut self) -> (Value, Value) {
        let column = self.temporary_name("partition");
        let names = self.partition(Some(&column));
        self.rows.put(&column, Value::new("", Kind::Text));
        let name = Value::new(sql::name(&column), Kind::Text);
        let Some(names) = names else {
            return (name.with(format!("'PDyn' || {}", name.sql)), name);
        };
        let number = format!(
            "as_text(array_position([{}], {}) - 1)",
            names.iter().map(|it| sql::text(it)).join(", "),
            name.sql
        );
        (name.clone(), name.with(number))
    }

    /// Returns the partitions' names, if they have any.
    fn partition(&mut self, column: Option<&str>) -> Option<Vec<String>> {
        let tag = self.xml.get("partitioning");
        let before = self.rows.partitioning.take();
        if let Some(cluster) = self.xml.text("cluster_schema") {
            let note = format!(
                "the steps of the cluster schema `{cluster}` run on this machine, unless --cluster is given"
            );
            if !self
                .draft
                .differences
                .iter()
                .any(|known| known.message == note)
            {
                self.draft.differences.push(
                    anabranch_pipeline::Diagnostic::new(note)
                        .at(self.xml.get("cluster_schema").span),
                );
            }
        }
        if !self.is_partitioned() {
            if before.is_some_and(|before| before.key.is_none()) {
                self.differs("gets each row of the mirror once, where Kettle would send it from every partition");
            }
            return None;
        }
        let schema = self.fixed(tag.get("schema_name"));
        let names = self.partition_schema(&schema, tag.get("schema_name"));
        let has_key = tag
            .text("field_name")
            .is_none_or(|key| self.rows.field(key).is_some());
        // Kettle does not look at the key of a step that has its input's schema.
        if let Some(before) = before
            .clone()
            .filter(|before| before.schema == schema && !has_key && column.is_none())
        {
            self.rows.partitioning = Some(before);
            return names;
        }
        let mut options = match tag.code("method").as_str() {
            "modpartitioner" | "mod" => {
                json!({"method": "mod", "by": [self.field(tag.get("field_name")).0]})
            }
            "mirror" => json!({"method": "mirror"}),
            _ => {
                self.refuse_code(
                    tag.get("method"),
                    "a `partition` step has `hash` and `round_robin`",
                );
                return None;
            }
        };
        let wanted = Partitioning {
            key: options["by"][0].as_str().map(str::to_lowercase),
            schema,
        };
        if before
            .as_ref()
            .is_some_and(|before| before.schema == wanted.schema && before.key != wanted.key)
        {
            self.differs(
                "gets its rows placed by its own key, where Kettle would leave them because the schema is the same",
            );
        }
        if before.as_ref() != Some(&wanted) || column.is_some() {
            options["schema"] = quote::literal(&wanted.schema).into();
            column
                .iter()
                .for_each(|column| options["column"] = (*column).into());
            self.emit("partition", options);
        }
        self.rows.partitioning = Some(wanted);
        names
    }

    /// Gives the draft the schema, and returns its partitions' names.
    fn partition_schema(&mut self, name: &str, place: Tag<'_>) -> Option<Vec<String>> {
        let in_project = self.file.surroundings.metadata("partition", name);
        let in_project = in_project
            .map_err(|error| self.refuse(place, &format!("cannot be partitioned: {error}"), ""));
        let names: Vec<String> = match (
            self.file
                .definition("info/partitionschemas/partitionschema", name),
            in_project,
        ) {
            (Some(schema), _) if schema.is("dynamic") => {
                let count = self
                    .scope
                    .resolve(schema.text("partitions_per_slave").unwrap_or("1"))
                    .in_yaml(self.draft);
                self.draft
                    .partition_schemas
                    .insert(name.to_owned(), json!({"per_worker": count}));
                return None;
            }
            (Some(schema), _) => schema
                .all("partition/id")
                .into_iter()
                .filter_map(Tag::value)
                .map(str::to_owned)
                .collect(),
            (None, Ok(Some(schema))) if schema["dynamicallyDefined"] == true => {
                let count = self
                    .scope
                    .resolve(schema["numberOfPartitions"].as_str().unwrap_or_default());
                let count = self
                    .fix(&count, place)
                    .trim()
                    .parse()
                    .unwrap_or(0)
                    .min(anabranch_pipeline::MAX_PARTITIONS + 1);
                (1..=count)
                    .map(|number| format!("Partition-{number}"))
                    .collect()
            }
            (None, Ok(Some(schema))) => schema["partitionIDs"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Json::as_str)
                .map(str::to_owned)
                .collect(),
            (None, _) => Vec::new(),
        };
        if names.is_empty() {
            self.refuse(
                place,
                &format!(
                    "has the partition schema `{name}`, which is not defined or has no partitions"
                ),
                "",
            );
        }
        self.draft.partition_schemas.insert(
            name.to_owned(),
            json!({"names": names.iter().map(|it| quote::literal(it)).collect_vec()}),
        );
        Some(names)
    }

    /// The first of the step's verbs that can run in its `copies`, and their number. They change no
    /// row.
    pub fn copies_for(&self, first_node: usize) -> Option<(usize, i64)> {
        let copies = self
            .scope
            .resolve(self.xml.text("copies")?)
            .current()
            .ok()?
            .trim()
            .parse()
            .ok();
        let copies = copies
            .filter(|copies| (2..=anabranch_pipeline::MAX_PARTITIONS as i64).contains(copies))?;
        let mut nodes = self.draft.nodes.iter().enumerate().skip(first_node);
        let (index, _) = nodes.find(|(_, node)| match node.verb {
            "derive" => !node.value.to_string().contains(" over ("),
            "aggregate" => node.value.get("by").is_some(),
            verb => [
                "filter", "route", "select", "rename", "sort", "distinct", "explode", "unpivot",
            ]
            .contains(&verb),
        })?;
        (!self.is_partitioned()).then_some((index, copies))
    }
}
