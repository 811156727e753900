//! Kettle's variables, which become the pipeline's parameters.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anabranch_pipeline::{parameter_name, quote};
use itertools::Itertools;

use crate::document::Document;
use crate::draft::{Draft, Fallback, Parameter};
use crate::names::{PROJECT_HOME, RESULT_ROWS, TEMPORARY};
use crate::project::Project;
use crate::secret::is_secret;
use crate::sql;
use crate::unit_test::UnitTest;
use crate::{Options, Purpose};

/// How deep the values of variables may name others, and how many bytes they may add to one text.
/// Past that, a variable has no value.
const MAX_DEPTH: usize = 20;
const MAX_BYTES: usize = 1 << 20;
/// What a variable counts for, beside its value.
const VARIABLE_BYTES: usize = 100;

/// A text whose variables have been looked up.
#[derive(Clone, Default)]
pub(crate) struct Template(pub Vec<Part>);

#[derive(Clone)]
pub(crate) enum Part {
    Text(String),
    /// A variable, with its value if it has one now.
    Variable(String, Option<Template>),
    /// A folder, from that of the pipeline and from the root.
    Folder(PathBuf, PathBuf),
    /// One of the built-in variables that differ between the copies of a step.
    OfCopy(String),
}

/// What the variables of one file stand for.
pub(crate) struct Scope<'a> {
    file: &'a Document,
    pub options: &'a Options<'a>,
    /// The unit test as which the file runs.
    pub test: Option<&'a UnitTest>,
    /// The values that the user gave, and the defaults of the file's parameters.
    values: HashMap<String, String>,
    /// In a sub-transformation, the values that its caller passes, and the caller's own scope.
    caller: Option<(HashMap<String, Template>, &'a Self)>,
}

impl<'a> Scope<'a> {
    /// Also gives the draft each parameter that the file declares.
    pub fn of_file(
        file: &'a Document,
        options: &'a Options<'a>,
        test: Option<&'a UnitTest>,
        draft: &mut Draft,
    ) -> Self {
        let outside = file.surroundings.variables.clone();
        let defaults = file
            .parameters()
            .map(|(name, default, _)| (name.to_owned(), default.to_owned()));
        // A job hands on all of its variables, with those of the properties file.
        let mut values: HashMap<_, _> = match options.purpose {
            Purpose::Task => defaults.chain(outside).collect(),
            _ => outside.into_iter().chain(defaults).collect(),
        };
        // A workflow knows a variable by the name of its parameter.
        values.retain(|name, _| !options.variables.contains_key(&parameter_name(name)));
        values.extend(options.variables.clone());
        values.extend(test.into_iter().flat_map(UnitTest::variables));
        let scope = Self {
            file,
            options,
            test,
            values,
            caller: None,
        };
        for (name, _, description) in file.parameters().filter(|(name, ..)| !is_secret(name)) {
            let parameter = scope.declare(name, draft);
            draft.parameters[&parameter].description = description.map(str::to_owned);
        }
        // The files that it runs may need any of them.
        if file.is_job() && scope.project().is_none() {
            options
                .variables
                .keys()
                .for_each(|name| drop(scope.declare(name, draft)));
        }
        scope
    }

    /// The parameter for the variable `name`, which is null if that has no value.
    pub fn declare(&self, name: &str, draft: &mut Draft) -> String {
        let value = match &self.resolve(&format!("${{{name}}}")).0[..] {
            _ if name == RESULT_ROWS => None,
            [Part::Variable(own, value)] if own == name => value.clone(),
            parts => Some(Template(parts.to_vec())),
        };
        declare(name, value.as_ref(), Need::Optional, draft)
    }

    pub fn project(&self) -> Option<&'a Project> {
        match self.options.purpose {
            Purpose::Project(project) => Some(project),
            _ => None,
        }
    }

    /// The folder of the file that is imported, which may call this one.
    pub fn main_folder(&self) -> &Path {
        match &self.caller {
            Some((_, caller)) => caller.main_folder(),
            None => self.file.folder(),
        }
    }

    /// Whether the translation is run at once, and not kept.
    pub fn runs_now(&self) -> bool {
        matches!(
            self.options.purpose,
            Purpose::Run | Purpose::Task | Purpose::Preview(_)
        )
    }

    /// Whether a run may give the variable `name` a value that the environment does not have.
    pub fn may_be_given(&self, name: &str) -> bool {
        match self.options.purpose {
            Purpose::Project(project) => project.may_change(name),
            Purpose::Task => {
                self.file.is_job() || self.options.variables.contains_key(&parameter_name(name))
            }
            _ => self.file.is_job(),
        }
    }

    fn value_of(&self, name: &str) -> Option<&String> {
        let given = || self.options.variables.get(&parameter_name(name));
        self.values
            .get(name)
            .or_else(given)
            .filter(|_| self.caller.is_none())
    }

    /// The scope of a sub-transformation. What it is not `passed` is the caller's if it `inherits`,
    /// and else its default.
    pub fn of_callee(
        &'a self,
        file: &'a Document,
        mut passed: HashMap<String, Template>,
        inherits: bool,
    ) -> Self {
        let mut scope = Self {
            file,
            options: self.options,
            test: None,
            values: HashMap::new(),
            caller: Some((passed.clone(), self)),
        };
        for (name, default, _) in file
            .parameters()
            .filter(|(name, ..)| !(inherits && self.defines(name)))
        {
            passed
                .entry(name.to_owned())
                .or_insert_with(|| scope.resolve(default));
        }
        scope.caller = Some((passed, self));
        scope
    }

    /// Whether a Mapping step gives the variable `name` its value, or leaves it its default.
    pub fn is_passed(&self, name: &str) -> bool {
        let caller = self.caller.as_ref();
        caller.is_some_and(|(passed, caller)| passed.contains_key(name) || caller.is_passed(name))
    }

    fn defines(&self, name: &str) -> bool {
        let in_caller = |(passed, caller): &(HashMap<_, _>, &Self)| {
            passed.contains_key(name) || caller.defines(name)
        };
        self.value_of(name).is_some() || self.caller.as_ref().is_some_and(in_caller)
    }

    /// The value of a setting that changes what steps do.
    pub fn setting(&self, name: &str) -> Option<&str> {
        let own = ["KETTLE_", "HOP_"]
            .iter()
            .find_map(|product| self.values.get(&format!("{product}{name}")));
        own.map(String::as_str)
            .or_else(|| self.caller.as_ref()?.1.setting(name))
    }

    /// Finds each `${name}`, `%%name%%` and `$[hex]`.
    pub fn resolve(&self, text: &str) -> Template {
        self.expand(text, 0, &mut 0)
    }

    fn expand(&self, mut text: &str, depth: usize, count: &mut usize) -> Template {
        let mut parts = Vec::new();
        let mut plain = String::new();
        while let Some(first) = text.chars().next() {
            // No name is long, so a text full of `${` is not searched over and over.
            let near = &text[..text.floor_char_boundary(300)];
            let between = |open: &str, close: &str| {
                let (inner, _) = near.strip_prefix(open)?.split_once(close)?;
                Some((inner, &text[open.len() + inner.len() + close.len()..]))
            };
            let is_name =
                |(name, _): &(&str, &str)| !name.is_empty() && !name.contains(['\n', '\'']);
            let bytes = |list: &str| {
                list.split(',')
                    .map(|hex| u8::from_str_radix(hex, 16).ok().map(char::from))
                    .collect()
            };
            if let Some((name, rest)) = between("${", "}")
                .or_else(|| between("%%", "%%"))
                .filter(is_name)
            {
                parts.extend((!plain.is_empty()).then(|| Part::Text(std::mem::take(&mut plain))));
                parts.extend(self.look_up(name, depth, count));
                text = rest;
            } else if let Some((characters, rest)) = between("$[", "]")
                .and_then(|(list, rest)| Option::<String>::zip(bytes(list), Some(rest)))
            {
                plain.push_str(&characters);
                text = rest;
            } else {
                plain.push(first);
                text = &text[first.len_utf8()..];
            }
        }
        parts.extend((!plain.is_empty()).then_some(Part::Text(plain)));
        Template(parts)
    }

    fn look_up(&self, name: &str, depth: usize, count: &mut usize) -> Vec<Part> {
        let file = self.file;
        let folder = |up: usize| {
            let whole = file.folder().ancestors().nth(up).unwrap_or(file.folder());
            Part::Folder(
                file.way.join(PathBuf::from_iter(vec![".."; up])),
                whole.to_owned(),
            )
        };
        let text = |text: &str| vec![Part::Text(text.to_owned())];
        *count += VARIABLE_BYTES + self.value_of(name).map_or(0, String::len);
        match name
            .strip_prefix("Internal.")
            .and_then(|name| name.split_once('.'))
        {
            Some(("Transformation" | "Pipeline" | "Entry" | "Job" | "Workflow", what))
                if !self.defines(name) =>
            {
                let is_of_caller =
                    !file.is_job() && (name.contains(".Job.") || name.contains(".Workflow."));
                match what {
                    // A job in another folder gives its own.
                    "Filename.Directory" | "Filename.Folder"
                        if is_of_caller && !self.runs_now() =>
                    {
                        return vec![Part::Variable(
                            name.to_owned(),
                            Some(Template(vec![folder(0)])),
                        )];
                    }
                    "Filename.Directory" | "Filename.Folder" | "Current.Directory"
                    | "Current.Folder" => {
                        return vec![folder(0)];
                    }
                    _ if is_of_caller => {}
                    "Name" => return text(file.name()),
                    "Filename.Name" => {
                        return text(&file.path.file_name().unwrap_or_default().to_string_lossy());
                    }
                    _ => {}
                }
            }
            None if name == "file.separator" => return text("/"),
            None if name == "line.separator" => return text("\n"),
            Some(("Step" | "Transform" | "Slave" | "Cluster", what)) => {
                return vec![Part::OfCopy(what.to_owned())];
            }
            _ => {}
        }
        if let Some((passed, caller)) = &self.caller {
            *count += passed.get(name).map_or(0, Template::bytes);
            let own = passed.get(name).filter(|_| *count < MAX_BYTES);
            return own.map_or_else(
                || caller.look_up(name, depth, count),
                |value| value.0.clone(),
            );
        }
        let value = match (self.value_of(name), name) {
            _ if depth == MAX_DEPTH || *count > MAX_BYTES => None,
            (Some(value), _) => Some(self.expand(value, depth + 1, count)),
            (None, PROJECT_HOME) => Some(Template(vec![folder(
                file.surroundings.project.as_ref().map_or(0, |it| it.1),
            )])),
            (None, TEMPORARY) => Some(Template(text("/tmp"))),
            (None, "user.home") => {
                std::env::home_dir().map(|home| Template(text(&home.to_string_lossy())))
            }
            (None, "HOP_UNIT_TESTS_FOLDER") if file.is_hop() => {
                Some(self.expand("${PROJECT_HOME}", depth + 1, count))
            }
            (None, "HOP_DATASETS_FOLDER") if file.is_hop() => {
                Some(self.expand("${PROJECT_HOME}/datasets", depth + 1, count))
            }
            (None, _) => None,
        };
        vec![Part::Variable(name.to_owned(), value)]
    }
}

/// What becomes of a variable that has no value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// The run must give one.
    Required,
    /// It stays `${name}`, as in Kettle, which is of use only in a text that is shown.
    Shown,
    /// It is null.
    Optional,
}

/// The parameter that stands for a variable. In a workflow, an earlier task may give it its value.
pub(crate) fn declare(
    variable: &str,
    value: Option<&Template>,
    need: Need,
    draft: &mut Draft,
) -> String {
    let need = if draft.is_workflow {
        Need::Optional
    } else {
        need
    };
    let is_same = |known: &Parameter| {
        known.variable == variable || known.variable == parameter_name(variable)
    };
    if let Some((name, known)) = draft
        .parameters
        .iter_mut()
        .find(|(_, known)| is_same(known))
    {
        if need == Need::Required && value.is_none() && !is_secret(variable) {
            known.default = Fallback::Required;
        }
        return name.clone();
    }
    let default = match (value, need) {
        (_, Need::Optional) if is_secret(variable) => {
            Fallback::Text(format!("${{env.{}?}}", parameter_name(variable)))
        }
        _ if is_secret(variable) => {
            Fallback::Text(format!("${{env.{}}}", parameter_name(variable)))
        }
        (Some(value), _) if draft.is_workflow => Fallback::Text(value.anywhere().in_yaml(draft)),
        (Some(value), _) => Fallback::Text(value.in_yaml(draft)),
        (None, Need::Required) => Fallback::Required,
        (None, Need::Shown) => Fallback::Text(quote::literal(&format!("${{{variable}}}"))),
        (None, Need::Optional) => Fallback::Null,
    };
    let mut names = (0..).map(|longer| parameter_name(variable) + &"_".repeat(longer));
    let name = names
        .find(|name| !draft.parameters.contains_key(name))
        .unwrap_or_default();
    draft.parameters.insert(
        name.clone(),
        Parameter {
            variable: variable.to_owned(),
            default,
            description: None,
        },
    );
    name
}

impl Template {
    /// The text, if it has no variable.
    pub fn plain(&self) -> Option<String> {
        self.0
            .iter()
            .map(|part| {
                if let Part::Text(text) = part {
                    Some(text.as_str())
                } else {
                    None
                }
            })
            .collect()
    }

    /// The text with the values that its variables have now, or else the name of one that has none.
    pub fn current(&self) -> Result<String, String> {
        let part = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Variable(name, Some(value)) if !is_secret(name) => value.current(),
            Part::Variable(name, _) | Part::OfCopy(name) => Err(name.clone()),
            Part::Folder(_, whole) => Ok(whole.to_string_lossy().into_owned()),
        };
        self.0.iter().map(part).collect()
    }

    /// Whether it holds a `#{name:key}`, for which Hop asks a vault or the like.
    pub fn calls_resolver(&self) -> bool {
        let spelt = self.spelt();
        let mut calls = spelt.split("#{").skip(1);
        calls.any(|rest| {
            rest.split_once('}')
                .is_some_and(|(call, _)| call.contains(':'))
        })
    }

    /// Its own texts and those of its variables' values.
    fn spelt(&self) -> String {
        let part = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Variable(name, Some(value)) if !is_secret(name) => value.spelt(),
            _ => String::new(),
        };
        self.0.iter().map(part).collect()
    }

    fn bytes(&self) -> usize {
        let part = |part: &Part| match part {
            Part::Text(text) => text.len(),
            Part::Variable(_, Some(value)) => VARIABLE_BYTES + value.bytes(),
            _ => VARIABLE_BYTES,
        };
        self.0.iter().map(part).sum()
    }

    /// Every variable that it depends on.
    pub fn variables(&self) -> Vec<&str> {
        let named = self.0.iter().filter_map(|part| {
            if let Part::Variable(name, value) = part {
                Some((name, value))
            } else {
                None
            }
        });
        named
            .flat_map(|(name, value)| {
                value
                    .iter()
                    .flat_map(Self::variables)
                    .chain([name.as_str()])
            })
            .collect()
    }

    /// As a value of a pipeline file.
    pub fn in_yaml(&self, draft: &mut Draft) -> String {
        let part = |part: &Part| match part {
            Part::Text(text) => quote::literal(text),
            Part::Variable(name, value) => {
                format!(
                    "${{{}}}",
                    declare(name, value.as_ref(), Need::Required, draft)
                )
            }
            Part::Folder(way, _) if way == Path::new("") => ".".to_owned(),
            Part::Folder(way, _) => quote::literal(way.to_string_lossy().trim_end_matches('/')),
            Part::OfCopy(_) => "${partition}".to_owned(),
        };
        self.0.iter().map(part).collect()
    }

    /// The same with whole paths for its folders, so that a file in another folder can use it.
    pub fn anywhere(&self) -> Self {
        let part = |part: &Part| match part {
            Part::Folder(_, whole) => vec![Part::Text(whole.to_string_lossy().into_owned())],
            Part::Variable(name, Some(value)) if name == PROJECT_HOME => value.anywhere().0,
            other => vec![other.clone()],
        };
        Self(self.0.iter().flat_map(part).collect())
    }

    /// As a message, in which a variable with no value is left out.
    pub fn in_message(&self, draft: &mut Draft) -> String {
        let part = |part: &Part| match part {
            Part::Variable(name, value) if value.is_none() || is_secret(name) => {
                format!("${{{}?}}", declare(name, None, Need::Optional, draft))
            }
            other => Self(vec![other.clone()]).anywhere().in_yaml(draft),
        };
        self.0.iter().map(part).collect()
    }

    /// As a database's SQL, into which each variable's text is put.
    pub fn in_statement(&self, draft: &mut Draft) -> String {
        let part = |part: &Part| match part {
            Part::Text(text) => text.replace("\r\n", "\n"),
            Part::Variable(name, value) => {
                format!(
                    "${{{}:sql}}",
                    declare(name, value.as_ref(), Need::Required, draft)
                )
            }
            Part::Folder(_, whole) => whole.to_string_lossy().into_owned(),
            Part::OfCopy(_) => String::new(),
        };
        self.0.iter().map(part).collect()
    }

    pub fn of_text(text: impl Into<String>) -> Self {
        Self(vec![Part::Text(text.into())])
    }

    /// As SQL that gives a text.
    pub fn in_sql(&self, draft: &mut Draft) -> String {
        let part = |part: &Part| match part {
            Part::Text(text) => sql::text(text),
            Part::Variable(name, value) => {
                format!("${}", declare(name, value.as_ref(), Need::Shown, draft))
            }
            Part::Folder(_, whole) => sql::text(&format!("file://{}", whole.display())),
            Part::OfCopy(column) => sql::name(column),
        };
        if self.0.is_empty() {
            sql::text("")
        } else {
            self.0.iter().map(part).join(" || ")
        }
    }
}
