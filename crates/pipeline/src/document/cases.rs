//! A pipeline's `tests`. While one runs, steps that give its rows stand in for those under `given`, and
//! each entry under `expect` is a further step.

use super::{Reader, Step};
use crate::yaml::Node;
use crate::{Diagnostic, Name, TestChoice};

const TEST_KEYS: [&str; 4] = ["description", "params", "given", "expect"];
/// With these, a read's `columns` describe its own file, and not just its rows.
const LAYOUT_KEYS: [&str; 4] = ["header", "records", "widths", "match_by"];

/// One test.
#[derive(Clone, Debug)]
pub struct Test {
    /// The test's name.
    pub name: Name,
    /// The steps, or `step.output`s, whose rows it expects.
    pub expected: Vec<Name>,
}

/// The step that gives the rows which the running test expects of `step`.
pub fn expected_step(step: &str) -> String {
    format!("the expected rows of {step}")
}

impl Reader<'_> {
    pub(super) fn read_tests(&mut self, root: &Node) -> Vec<Test> {
        let tests = root
            .map_under("tests", self.errors)
            .iter()
            .map(|(key, node)| {
                node.check_keys("a test", &TEST_KEYS, self.errors);
                node.map_under("given", self.errors);
                let expected = node.map_under("expect", self.errors);
                if expected.is_empty() {
                    let idle = key.name().error("this test expects nothing");
                    self.errors
                        .push(idle.help("add `expect: {step: rows.csv}`"));
                }
                Test {
                    name: key.name(),
                    expected: expected.iter().map(|(step, _)| step.name()).collect(),
                }
            });
        tests.collect()
    }

    /// Adds the steps of the `choice`, and returns the names that they stand in for.
    pub(super) fn stand_in(&mut self, root: &Node, choice: &TestChoice) -> Vec<Name> {
        let Some(test) = root.get("tests").and_then(|tests| tests.get(&choice.name)) else {
            return Vec::new();
        };
        let given = test.map_under("given", &mut Vec::new());
        for (key, node) in given {
            let name = key.name();
            let position = self
                .steps
                .iter()
                .position(|step| step.name.value == name.value);
            let replaced = position.map(|at| self.steps.remove(at)).filter(|step| {
                *step.verb == "read" && !LAYOUT_KEYS.iter().any(|key| step.value.has_key(key))
            });
            let owner = name.split('.').next().unwrap_or_default();
            if !self.names.iter().any(|known| known == owner) {
                let known = self.names.iter().map(String::as_str);
                self.errors
                    .push(Diagnostic::unknown("step", &name, known).at(name.span));
            }
            self.links.remove(&name.value);
            self.add_source(
                name,
                node,
                replaced.and_then(|it| it.value.get("columns").cloned()),
            );
        }
        for (key, node) in test.map_under("expect", &mut Vec::new()) {
            let types = choice.expected_types.iter();
            let types =
                types.map(|(column, kind)| (column.as_str(), Node::literal(kind, node.span)));
            let types = Node::map_of(types, node.span);
            let name = Name {
                value: expected_step(&key.name()),
                span: key.span,
            };
            self.add_source(
                name,
                node,
                Some(types).filter(|_| !choice.expected_types.is_empty()),
            );
        }
        given.iter().map(|(key, _)| key.name()).collect()
    }

    /// `node` is a path, which is read with these `columns`, or the value of a `read` or a `rows`.
    fn add_source(&mut self, name: Name, node: &Node, columns: Option<Node>) {
        let is_read = ["path", "table", "database"]
            .iter()
            .any(|key| node.has_key(key));
        let (verb, value) = match (node.text(), columns) {
            (Some(_), Some(columns)) => {
                let keys = [("path", node.clone()), ("columns", columns)];
                ("read", Node::map_of(keys, node.span))
            }
            (None, _) if !is_read => ("rows", node.clone()),
            _ => ("read", node.clone()),
        };
        self.names.push(name.value.clone());
        self.steps.push(Step {
            verb: Name {
                value: verb.to_owned(),
                span: node.span,
            },
            name,
            value,
            inputs: Vec::new(),
            copies: None,
        });
    }
}
