//! Sends a step's rows over its hops.

use itertools::Itertools;
use serde_json::{Map, json};

use super::Step;
use crate::draft::Output;
use crate::sql;
use crate::stream::Stream;
use crate::value::{Kind, Value};
use crate::xml::Tag;

#[derive(Default)]
pub(crate) struct Finished {
    /// The rows for each target that gets any.
    pub sent: Vec<(String, Stream)>,
    pub shown: Option<Output>,
    pub returned: Option<Stream>,
}

/// What an error hop says of a row, as SQL.
pub(crate) struct Fault {
    pub count: String,
    pub description: String,
    pub fields: String,
    pub code: String,
}

impl Fault {
    pub fn new(description: &str, fields: String, code: &str) -> Self {
        Self {
            count: "1".to_owned(),
            description: sql::text(description),
            fields,
            code: sql::text(code),
        }
    }
}

impl<'a> Step<'a> {
    /// The rows for the first of `conditions` that holds, each under its name, and then the rest.
    pub fn route(&mut self, conditions: Vec<(String, String)>) -> (Vec<Stream>, Stream) {
        let mut entries = Map::new();
        for (name, condition) in conditions {
            let plain = name.replace("${", "{");
            let mut names = (0..).map(|longer| plain.clone() + &"_".repeat(longer));
            entries.insert(
                names
                    .find(|it| it != "rest" && !entries.contains_key(it))
                    .unwrap_or_default(),
                condition.into(),
            );
        }
        let names = entries.keys().cloned().collect_vec();
        self.emit("route", entries.into());
        let output = |name: String| {
            let from = self.rows.from.as_ref().map(|route| Output {
                node: route.node,
                name: Some(name),
            });
            Stream {
                from,
                ..self.rows.clone()
            }
        };
        (
            names.into_iter().map(output).collect(),
            output("rest".to_owned()),
        )
    }

    /// The step that `tag` names, if a hop leads there.
    pub fn target(&self, tag: Tag<'_>) -> Option<&'a str> {
        let name = tag.value()?;
        self.exits
            .targets
            .iter()
            .copied()
            .find(|target| target.eq_ignore_ascii_case(name))
    }

    pub fn has_targets(&self) -> bool {
        !self.exits.targets.is_empty()
    }

    pub fn targets(&self) -> Vec<&'a str> {
        self.exits.targets.clone()
    }

    /// Gives `target` these rows. From then on, a target gets only what it is sent.
    pub fn send(&mut self, target: &'a str, rows: Stream) {
        let rows = self.aside(rows, Self::tidy);
        self.sent.push((target, rows));
    }

    /// Whether rows that fail have somewhere to go.
    pub fn has_error_hop(&self) -> bool {
        self.exits.errors.is_some()
    }

    /// Sends the rows for which `condition` holds over the error hop.
    pub fn reject(&mut self, condition: String, fault: Fault) {
        self.reject_with(condition, |_| fault);
    }

    /// Sends rows over the error hop, with work to do on those rows first.
    pub fn reject_with(&mut self, condition: String, describe: impl FnOnce(&mut Self) -> Fault) {
        if self.has_error_hop() {
            let (mut failed, rest) = self.route(vec![("failed".to_owned(), condition)]);
            self.rows = rest;
            self.reject_rows(failed.remove(0), describe);
        }
    }

    /// Goes on with the rows that the step's `write` has taken. The others take the error hop, with this
    /// `code`.
    pub fn take_outputs_of_write(&mut self, code: &str) {
        self.rows.from.clone_from(&self.sink);
        self.rows.originals.clear();
        self.reject_output(self.rows.clone(), code);
    }

    /// Sends the rows that the last verb has `rejected` over the error hop, with this `code`.
    pub fn reject_output(&mut self, rejected: Stream, code: &str) {
        self.reject_output_with(rejected, code, |_| {});
    }

    /// The same, with work to do on those rows first.
    pub fn reject_output_with(
        &mut self,
        rejected: Stream,
        code: &str,
        prepare: impl FnOnce(&mut Self),
    ) {
        let from = rejected.from.clone().map(|verb| Output {
            name: Some("rejected".to_owned()),
            ..verb
        });
        let own_error = rejected.fields.contains_key("error");
        let verb = from
            .as_ref()
            .map_or("", |it| self.draft.nodes[it.node].verb);
        let column = if own_error {
            format!("{verb}_error")
        } else {
            "error".to_owned()
        };
        self.reject_rows(Stream { from, ..rejected }, |step| {
            step.discard(&column);
            prepare(step);
            Fault {
                description: column,
                ..Fault::new("", Value::null(Kind::Text).sql, code)
            }
        });
    }

    /// Sends `failed` over the error hop.
    fn reject_rows(&mut self, failed: Stream, describe: impl FnOnce(&mut Self) -> Fault) {
        let Some((handler, _)) = self.exits.errors else {
            return;
        };
        let rows = self.aside(failed, |step| {
            let Fault {
                count,
                description,
                fields,
                code,
            } = describe(step);
            let columns = [
                ("nr_valuename", Value::new(count, Kind::Integer)),
                (
                    "descriptions_valuename",
                    Value::new(description, Kind::Text),
                ),
                ("fields_valuename", Value::new(fields, Kind::Text)),
                ("codes_valuename", Value::new(code, Kind::Text)),
            ];
            for (option, value) in columns
                .into_iter()
                .filter(|(option, _)| handler.text(option).is_some())
            {
                // Kettle leaves a variable with no value in the name.
                let written = handler.text(option).unwrap_or_default();
                let name = match step.scope.resolve(written).current() {
                    Ok(_) => step.fixed(handler.get(option)),
                    Err(_) => written.replace("${", "{"),
                };
                step.add(&name, value);
            }
            step.tidy();
            if let Ok(most @ 1..) = step.fixed(handler.get("max_errors")).trim().parse::<u64>() {
                step.emit(
                    "check",
                    json!({"totals": {"max_errors": format!("count(*) <= {most}")}}),
                );
            }
            if handler
                .number("max_pct_errors")
                .is_none_or(|share| share < 100)
            {
                step.refuse_option(
                    handler.get("max_pct_errors"),
                    "use `max_errors`, or a `check` with `totals`",
                );
            }
        });
        self.rejected.push(Stream {
            has_failed: true,
            ..rows
        });
    }

    pub(super) fn finish(&mut self) -> Finished {
        if self.is_idle {
            return Finished::default();
        }
        // With its options as they are, no row can fail, so its error hop gets none.
        if self.rejected.is_empty() && self.sent.is_empty() && !self.is_blocked {
            let nothing = Value::null(Kind::Text).sql;
            self.reject("false".to_owned(), Fault::new("", nothing, ""));
        }
        let has_targets = !self.sent.is_empty();
        if !has_targets {
            self.tidy();
        }
        let main = self
            .sent
            .first()
            .map_or(&self.rows, |(_, rows)| rows)
            .from
            .clone();
        let is_own = |output: &Output| output.node >= self.first_node;
        let own = self.sink.clone().or(main.clone().filter(is_own));
        // A file that runs as it is reports on each of its steps, even on one that changes nothing. An
        // import keeps such a step only at the end of a branch, whose rows people look at.
        let is_end =
            !self.has_targets() && self.caller.depth == 0 && self.xml.code("type") == "dummy";
        let own = own.or_else(|| {
            ((self.scope.runs_now() || is_end) && self.rows.from.is_some()).then(|| {
                match self.scope.runs_now() {
                    true => self.emit("derive", json!({})),
                    false => self.emit("filter", "true".into()),
                }
                self.rows.from.clone().unwrap_or_default()
            })
        });
        if let Some(own) = &own {
            self.draft.nodes[own.node].name.clone_from(&self.name);
            self.draft.nodes[own.node].description =
                self.xml.text("description").map(str::to_owned);
        }
        if let Some((node, copies)) = self.copies_for(self.first_node) {
            self.draft.nodes[node].copies = Some(copies);
        }

        let mut sent = std::mem::take(&mut self.sent);
        if self.is_blocked {
            sent = self
                .targets()
                .into_iter()
                .map(|target| (target, Stream::unknown()))
                .collect();
        } else if !has_targets {
            sent = self.targets().into_iter().zip(self.distribute()).collect();
        }
        sent.extend(self.exits.errors.map(|(_, target)| (target, self.errors())));
        if let Some(first) = self.draft.nodes.get_mut(self.first_node) {
            first.comments.append(&mut self.differences);
        }
        let sent = sent
            .into_iter()
            .map(|(target, rows)| (target.to_owned(), rows))
            .collect();
        Finished {
            sent,
            shown: own.or(main),
            returned: self.returns.then(|| self.rows.clone()),
        }
    }

    /// The rows for each target: all of them, or one in turn.
    fn distribute(&mut self) -> Vec<Stream> {
        let targets = self.targets();
        if targets.len() < 2 || self.xml.flag("distribute") == Some(false) {
            return vec![self.rows.clone(); targets.len()];
        }
        let turn = self.temporary(
            "turn",
            Value::new(
                format!("(row_number() over () - 1) % {}", targets.len()),
                Kind::Integer,
            ),
        );
        let turns = targets
            .iter()
            .zip(0..)
            .map(|(target, place)| ((*target).to_owned(), format!("{} = {place}", turn.sql)));
        let (mut streams, rest) = self.route(turns.take(targets.len() - 1).collect());
        streams.push(rest);
        streams
            .into_iter()
            .map(|rows| self.aside(rows, Self::tidy))
            .collect()
    }

    fn errors(&mut self) -> Stream {
        if self.is_blocked {
            return Stream::unknown();
        }
        let rejected = std::mem::take(&mut self.rejected);
        self.aside(Stream::default(), |step| step.merge(rejected))
    }
}
