//! Reads the options that take variables, and constants of a type.

use std::num::NonZeroU64;

use anabranch_masks::Pattern;
use anabranch_pipeline::{parameter_name, quote};

use super::Step;
use crate::sql;
use crate::value::{Kind, Value};
use crate::variables::{Part, Template};
use crate::xml::Tag;

impl Step<'_> {
    /// `text` with its variables found.
    pub fn resolve(&mut self, text: &str, place: Tag<'_>) -> Template {
        let template = self.scope.resolve(text);
        for name in template.variables() {
            self.note_variable(name, place);
        }
        if self.file.is_hop() && template.calls_resolver() {
            self.refuse(
                place,
                "takes a value from a variable resolver, as in `#{name:key}`",
                "use a variable, and give its value with --param or in the environment",
            );
        }
        template
    }

    /// Refuses a variable that would be the same parameter as another, as `a.b` and `a_b` would.
    pub fn note_variable(&mut self, name: &str, place: Tag<'_>) {
        let first = self
            .draft
            .spellings
            .entry(parameter_name(name))
            .or_insert_with(|| name.to_owned());
        if first != name {
            let what =
                format!("has the variable `{name}`, which cannot be told from `{first}` here");
            self.refuse(place, &what, "rename one of them");
        }
    }

    /// The text of `tag` with its variables found. Those that differ between copies are left to the
    /// caller.
    pub fn template_of_copy(&mut self, tag: Tag<'_>) -> Template {
        let mut template = self.resolve(tag.value().unwrap_or_default(), tag);
        for part in &mut template.0 {
            let Part::OfCopy(what) = part else { continue };
            *part = Part::Text(match what.as_str() {
                "Name" => self.xml.text("name").unwrap_or_default().to_owned(),
                "CopyNr" | "Unique.Number" | "Transformation.Number" if !self.is_parallel() => {
                    "0".to_owned()
                }
                "Unique.Count" | "Size" if !self.is_parallel() => "1".to_owned(),
                _ => continue,
            });
        }
        template
    }

    pub fn template(&mut self, tag: Tag<'_>) -> Template {
        let template = self.template_of_copy(tag);
        if template
            .0
            .iter()
            .any(|part| matches!(part, Part::OfCopy(_)))
        {
            let help = "a `partition` step can add its partition's name, with `column`";
            self.refuse(tag, "has a variable that differs between its copies", help);
        }
        template
    }

    /// For an option of a verb.
    pub fn in_yaml(&mut self, tag: Tag<'_>) -> String {
        self.template(tag).in_yaml(self.draft)
    }

    /// As SQL that gives a text.
    pub fn in_sql(&mut self, tag: Tag<'_>) -> String {
        self.template(tag).in_sql(self.draft)
    }

    /// For an option on which the translation itself depends, so that no later run can change it.
    pub fn fixed(&mut self, tag: Tag<'_>) -> String {
        let template = self.template(tag);
        self.fix(&template, tag)
    }

    pub fn fix(&mut self, template: &Template, place: Tag<'_>) -> String {
        let text = template.current().unwrap_or_else(|name| {
            let what = format!("needs the value of `{name}` to be translated");
            self.refuse(place, &what, &format!("pass --param {name}=VALUE"));
            String::new()
        });
        for name in template.variables() {
            self.draft.fixed_variables.insert(name.to_owned());
            self.differs(&format!(
                "has the value of `{name}` built into its `{}`",
                place.name()
            ));
        }
        text
    }

    /// A whole number, unless the option is empty or is none.
    pub fn fixed_number(&mut self, path: &str) -> Option<i64> {
        self.fixed(self.xml.get(path)).trim().parse().ok()
    }

    /// A path of a verb, which may hold `${partition}`.
    pub fn path(&mut self, mut template: Template, place: Tag<'_>) -> String {
        if let Some(Part::Text(start)) = template.0.first_mut() {
            *start = start.strip_prefix("file://").unwrap_or(start).to_owned();
        }
        template
            .0
            .retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        for part in &mut template.0 {
            if let Part::Text(text) = part {
                *text = text.replace('\\', "/");
            }
        }
        let current = template
            .0
            .first()
            .map(|first| Template(vec![first.clone()]).current().unwrap_or_default());
        let scheme = current
            .as_deref()
            .and_then(|start| start.split_once(':'))
            .map(|(scheme, _)| scheme);
        let scheme = scheme.filter(|scheme| scheme.chars().all(|c| c.is_ascii_alphanumeric()));
        match (scheme, template.0.first()) {
            (_, None) => self.refuse(place, "names no file", ""),
            (Some("s3" | "file"), _) => {}
            (Some(drive), _) if drive.len() == 1 => {
                self.differs("has a path with a drive letter, which is taken for a folder's name")
            }
            (Some(scheme), _) => self.refuse(
                place,
                &format!("has a `{scheme}:` path"),
                "use a file, or an s3:// URL",
            ),
            (None, Some(Part::Text(start)))
                if !start.starts_with('/') && !self.file.way.as_os_str().is_empty() =>
            {
                return format!(
                    "{}/{}",
                    quote::literal(&self.file.way.to_string_lossy()),
                    template.in_yaml(self.draft)
                );
            }
            (None, _) => {}
        }
        let path = template.in_yaml(self.draft);
        // Alone, `-` would be a standard stream.
        path.strip_prefix("./")
            .filter(|rest| *rest != "-")
            .map_or(path.clone(), str::to_owned)
    }

    /// The path in `tag`.
    pub fn path_in(&mut self, tag: Tag<'_>) -> String {
        let template = self.template(tag);
        self.path(template, tag)
    }

    /// The type that `tag` names, unless that is `None`.
    pub fn kind(&mut self, tag: Tag<'_>) -> Option<Kind> {
        let kind = Kind::named(tag.value()?);
        if kind.is_none() && tag.is_set() {
            self.refuse_code(tag, "use String");
        }
        kind
    }

    /// The value that `text` spells, as a pipeline file would have it.
    pub fn parsed(&mut self, text: &str, like: &Value, place: Tag<'_>) -> Option<String> {
        like.kind
            .parse(text, &like.format)
            .map_err(|why| self.refuse(place, &format!("has a bad value: {why}"), ""))
            .ok()
    }

    /// The text of `tag` as a constant with the type and format of `like`. An empty one is null.
    pub fn constant(&mut self, tag: Tag<'_>, like: &Value) -> Value {
        self.constant_from(
            &Template(Vec::from_iter(
                tag.value().map(|text| Part::Text(text.to_owned())),
            )),
            like,
            tag,
        )
    }

    /// The constant in `tag`, where Kettle replaces variables.
    pub fn variable_constant(&mut self, tag: Tag<'_>, like: &Value) -> Value {
        let template = self.template(tag);
        self.constant_from(&template, like, tag)
    }

    pub fn constant_from(&mut self, template: &Template, like: &Value, place: Tag<'_>) -> Value {
        let format = like.format.clone();
        let value = match template.plain() {
            Some(text) if text.is_empty() => Value::null(like.kind),
            Some(text) if like.kind != Kind::Unknown => self
                .parsed(&text, like, place)
                .map_or(Value::null(like.kind), |plain| {
                    Value::literal(&plain, like.kind)
                }),
            plain => {
                let text =
                    Value::new(template.in_sql(self.draft), Kind::Text).formatted(format.clone());
                let text = if plain.is_some() {
                    text
                } else {
                    text.perhaps_empty()
                };
                // A database reads a bound text as the type that its place calls for.
                let is_bound =
                    matches!(template.0[..], [Part::Variable(..)]) && !like.kind.is_time();
                let in_query = is_bound.then(|| text.sql.clone());
                let converted = match like.kind {
                    Kind::Unknown if !like.sql.is_empty() => {
                        let both = format!("{}, {}", like.sql, text.sql);
                        like.with(sql::call(
                            "java_as_type_of",
                            &both,
                            &[&format.mask, &format.symbols()],
                        ))
                    }
                    kind => text.to(kind),
                };
                Value {
                    in_query,
                    ..converted
                }
            }
        };
        value.formatted(format)
    }

    /// Refuses a regular expression that cannot be used, and counts its groups unless it has a
    /// variable.
    pub fn pattern_groups(&mut self, pattern: &Template, place: Tag<'_>) -> Option<usize> {
        let compiled = Pattern::new(&pattern.plain()?);
        let refuse = |why| {
            self.refuse(
                place,
                &format!("has a regular expression that cannot be used: {why}"),
                "",
            )
        };
        compiled
            .map_err(refuse)
            .ok()
            .map(|pattern| pattern.groups())
    }

    /// A regular expression as SQL.
    pub fn pattern(&mut self, pattern: &Template, place: Tag<'_>) -> String {
        self.pattern_groups(pattern, place);
        pattern.in_sql(self.draft)
    }

    /// Refuses a locale in which some of `masks` would spell names otherwise than in English.
    pub fn check_locale<'m>(&mut self, locale: Tag<'_>, mut masks: impl Iterator<Item = &'m str>) {
        let is_english = locale.value().is_none_or(|locale| locale.starts_with("en"));
        if !is_english && masks.any(|mask| mask.contains("MMM") || mask.contains("EE")) {
            self.refuse_code(
                locale,
                "months and days are named in English; replace the names before the conversion",
            );
        }
    }

    /// Gives the step's `encoding` to the options of a `read` or a `write`, unless it is their
    /// default.
    pub fn set_encoding(&mut self, options: &mut serde_json::Value) {
        if self
            .xml
            .text("encoding")
            .is_some_and(|name| !name.eq_ignore_ascii_case("UTF-8"))
        {
            options["encoding"] = self.in_yaml(self.xml.get("encoding")).into();
        }
    }

    /// The number of rows that `limit` allows, unless it is 0.
    pub fn limit(&mut self, limit: Tag<'_>) -> Option<NonZeroU64> {
        self.fixed(limit).trim().parse().ok()
    }

    /// Keeps only as many rows as `limit` allows.
    pub fn apply_limit(&mut self, limit: Tag<'_>) {
        let template = self.template(limit);
        if !template.variables().is_empty() {
            let most = format!("try_cast(btrim({}) as bigint)", template.in_sql(self.draft));
            let row = self.temporary("row", Value::new("row_number() over ()", Kind::Integer));
            self.emit(
                "filter",
                format!("coalesce({most}, 0) <= 0 or {} <= {most}", row.sql).into(),
            );
        } else if let Some(rows) = self.limit(limit) {
            self.emit("limit", rows.get().into());
        }
    }
}
