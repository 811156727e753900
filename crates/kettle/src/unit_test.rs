//! Hop's unit tests, in which data sets stand in for some steps and say what others must give.

use std::path::PathBuf;

use anabranch_pipeline::Diagnostic;
use serde_json::Value as Json;

use crate::document::Document;
use crate::project::normal;

pub(crate) struct UnitTest(Json);

pub(crate) fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

impl UnitTest {
    /// The test of this `name`, in the project of `file`.
    pub fn find(file: &Document, name: &str) -> Result<Self, Diagnostic> {
        let mut tests = file.surroundings.all_metadata("unit-test").into_iter();
        let test = tests.find(|test| test["name"] == name);
        let test =
            test.ok_or_else(|| Diagnostic::new(format!("the project has no unit test `{name}`")))?;
        match ["trans_test_tweaks", "database_replacements"]
            .into_iter()
            .find(|key| !items(&test[key]).is_empty())
        {
            Some(key) => Err(Diagnostic::new(format!(
                "the unit test `{name}` has `{key}`, which is not carried over"
            ))),
            None => Ok(Self(test)),
        }
    }

    /// The pipeline that it tests. `file` is any file of its project.
    pub fn pipeline(&self, file: &Document) -> PathBuf {
        let home = file
            .surroundings
            .project
            .as_ref()
            .map_or(file.folder(), |(folder, _)| folder);
        let name = text(&self.0["pipeline_filename"]).replace('\\', "/");
        normal(&home.join(name.trim_start_matches("${PROJECT_HOME}/")))
    }

    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let pairs = items(&self.0["variableValues"]).iter();
        pairs.map(|it| (text(&it["key"]).to_owned(), text(&it["value"]).to_owned()))
    }

    /// The entry of one of its lists of data sets that is for the `step` of this name.
    pub fn location(&self, list: &str, step: &str) -> Option<&Json> {
        let mut locations = items(&self.0[list]).iter();
        locations.find(|it| text(&it["transform_name"]).eq_ignore_ascii_case(step))
    }
}
