//! Reads only what is new.
//!
//! A cursor is kept by the last target that has a ledger, and changes in that target's commit. Targets are planned after
//! sources, so a job plans twice: to find the targets, and then with the cursors that they hold. Under the commit's
//! locks it looks at those again, and starts over if another run has moved one.

mod column;
mod files;
mod known;

use std::collections::{BTreeMap, HashSet};

use anabranch_pipeline::{Diagnostic, Name, Secrets};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::commit::{CursorChanges, Effect, Target};
use crate::error::{Error, Result};
use crate::plan::{Plan, StepPlanner};
use crate::runtime::Figures;
use crate::storage;
pub(crate) use files::inspect;

const VERSION: u32 = 1;

/// Reads only what earlier runs have not.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Incremental {
    /// A column whose values rise as rows arrive.
    pub column: Option<Name>,
    /// The least value to read.
    start: Option<Name>,
    /// For an upsert, how far behind the cursor to begin: a number, or a time such as `2h`.
    lookback: Option<Name>,
    /// `once` reads the files that have not been loaded.
    files: Option<Files>,
    /// What the cursor is kept under. Default: the pipeline, the step and its source.
    name: Option<Name>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Files {
    Once,
}

/// How far a source has been loaded. A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    version: u32,
    /// The run that has last moved it.
    run_id: String,
    position: Position,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Position {
    Column(column::Mark),
    Files(BTreeMap<String, files::Loaded>),
}

/// By name. A source that has not been loaded has none.
pub(crate) type Cursors = BTreeMap<String, Cursor>;

/// An incremental read of a plan.
pub(crate) struct Reading {
    pub name: String,
    pub step: Name,
    /// Where it will end, if planning can tell.
    next: Option<Position>,
    lookback: Option<Name>,
}

/// A cursor, as `cursor show` gives it.
#[derive(Serialize)]
pub struct CursorView {
    pub name: String,
    pub step: String,
    /// The target that keeps it.
    pub target: String,
    /// The run that has last moved it, unless none has.
    pub run_id: Option<String>,
    pub column: Option<String>,
    /// The greatest value that has been read.
    pub value: Option<String>,
    /// The files that have been loaded.
    pub files: Option<Vec<String>>,
}

impl Incremental {
    pub(crate) fn is_by_files(&self) -> bool {
        self.files.is_some()
    }

    /// Refuses keys that do not go together.
    fn check(&self) -> Result<(), Diagnostic> {
        if self.column.is_some() == self.files.is_some() {
            return Err(Diagnostic::new("`incremental` takes either `column` or `files: once`"));
        }
        match self.start.as_ref().or(self.lookback.as_ref()).filter(|_| self.is_by_files()) {
            Some(option) => Err(option.error("`start` and `lookback` need `column`")),
            None => Ok(()),
        }
    }

    /// Adds this read of `source` to the plan, and returns its cursor's name and position.
    fn enrol<'a>(
        &self,
        step: &mut StepPlanner<'_, 'a>,
        source: &str,
    ) -> Result<(String, Option<&'a Position>), Diagnostic> {
        self.check()?;
        let given = self.name.as_ref().map(|name| name.value.clone());
        let name = given.unwrap_or_else(|| format!("{}/{}/{source}", step.pipeline_name(), step.step.name.value));
        let name = match step.document.params.secrets().redact(&name) {
            same if same == name => name,
            // Each value of a variable has a cursor of its own.
            hidden => format!("{hidden}#{:08x}", XxHash3_64::oneshot(name.as_bytes()) as u32),
        };
        if let Some(other) = step.readings.iter().find(|other| other.name == name) {
            return Err(Diagnostic::new(format!("`{}` has the cursor `{name}` too", other.step.value)));
        }
        let reading =
            Reading { name: name.clone(), step: step.step.name.clone(), next: None, lookback: self.lookback.clone() };
        step.readings.push(reading);
        let position = step.blueprint.cursors.as_ref().and_then(|cursors| Some(&cursors.get(&name)?.position));
        Ok((name, position))
    }
}

/// Whether the step's rows come from an incremental read.
pub(crate) fn feeds(step: &StepPlanner<'_, '_>) -> bool {
    let mut above = HashSet::from([step.step.name.as_str()]);
    for other in step.document.steps.iter().rev() {
        if above.contains(other.name.as_str()) {
            above.extend(other.inputs.iter().map(|input| input.step.as_str()));
        }
    }
    step.readings.iter().any(|reading| above.contains(reading.step.as_str()))
}

fn misfit(name: &str, cause: &str) -> Diagnostic {
    Diagnostic::new(format!("the cursor `{name}` does not fit this read: {cause}"))
        .help("to load everything again, use `anabranch cursor reset`")
}

/// The index of the target that keeps the cursors.
fn keeper(targets: &[Target]) -> Option<usize> {
    targets.iter().rposition(|target| target.destination.ledger().is_some())
}

/// Refuses a read whose cursor could not be kept, or would let rows in twice.
pub(crate) fn check(reading: &Reading, targets: &[Target]) -> Result<(), Diagnostic> {
    let Some(keeper) = keeper(targets).map(|index| &targets[index]) else {
        let homeless = reading.step.error(format!("no sink can keep the cursor of `{}`", reading.step.value));
        return Err(homeless.help("write to a folder, a table or a database"));
    };
    match reading.lookback.as_ref().filter(|_| keeper.effect == Effect::Append) {
        Some(lookback) => Err(lookback
            .error(format!("`lookback` reads rows again, which `{}` would append twice", keeper.step.value))
            .help("use `mode: upsert`")),
        None => Ok(()),
    }
}

/// The cursor called `name`, and the targets that have it. It is found even if a sink has been added below its keeper.
fn find(name: &str, targets: &[Target]) -> Result<(Option<Cursor>, Vec<usize>)> {
    let (mut last, mut holders) = (None, Vec::new());
    for (index, target) in targets.iter().enumerate() {
        if let Some(text) = target.destination.ledger().map_or(Ok(None), |ledger| ledger.cursor(name))? {
            last = Some(text);
            holders.push(index);
        }
    }
    let decode = |text: String| storage::decode_versioned(text.as_bytes(), VERSION, &format!("the cursor `{name}`"));
    Ok((last.map(decode).transpose()?, holders))
}

pub(crate) fn load(plan: &Plan) -> Result<Cursors> {
    let found =
        plan.readings.iter().map(|Reading { name, .. }| Ok(Some(name.clone()).zip(find(name, &plan.targets)?.0)));
    found.filter_map(Result::transpose).collect()
}

/// Whether an earlier attempt has committed. Another would read later rows, which only some targets would take.
pub(crate) fn has_landed(plan: &Plan, run_id: &str, cursors: &Cursors) -> Result<bool> {
    let mut has_landed = cursors.values().any(|cursor| cursor.run_id == run_id);
    for target in plan.targets.iter().filter(|_| !plan.readings.is_empty()) {
        has_landed |= target.has_landed(plan, run_id)?;
    }
    Ok(has_landed)
}

/// What each target's commit does to its cursors. Fails if those are no longer the ones that were `read`.
pub(crate) fn changes(
    plan: &Plan,
    run_id: &str,
    read: &Cursors,
    figures: &Figures,
) -> Result<Vec<Option<CursorChanges>>> {
    let mut changes = vec![CursorChanges::new(); plan.targets.len()];
    let Some(keeper) = keeper(&plan.targets) else { return Ok(changes.into_iter().map(Some).collect()) };
    for Reading { name, next, .. } in &plan.readings {
        let (current, holders) = find(name, &plan.targets)?;
        if current.as_ref() != read.get(name) {
            return Err(Error::Stale(format!("another run has moved the cursor `{name}`")));
        }
        let position = next.clone().or_else(|| figures.positions.lock().remove(name));
        let position = position.ok_or_else(|| Error::Bug("an incremental read did not end".to_owned()))?;
        let cursor = Cursor { version: VERSION, run_id: run_id.to_owned(), position };
        holders.into_iter().for_each(|holder| drop(changes[holder].insert(name.clone(), None)));
        changes[keeper].insert(name.clone(), Some(storage::to_json(&cursor)?));
    }
    Ok(changes.into_iter().map(Some).collect())
}

/// A hash of the incremental sources that `target` may be fed by.
pub(crate) fn sources_of(plan: &Plan, target: &Target) -> Option<String> {
    let names: String = plan.readings.iter().map(|reading| reading.name.as_str()).collect();
    let is_fed = !plan.readings.is_empty() && target.destination.ledger().is_some();
    is_fed.then(|| format!("{:016x}", XxHash3_64::oneshot(names.as_bytes())))
}

impl Reading {
    pub fn view(&self, targets: &[Target], secrets: &Secrets) -> Result<CursorView> {
        let (cursor, holders) = find(&self.name, targets)?;
        let target = holders.last().copied().or(keeper(targets)).map(|index| secrets.redact(&targets[index].name));
        let (run_id, position) = cursor.map(|cursor| (cursor.run_id, cursor.position)).unzip();
        let (column, value, files) = match position {
            Some(Position::Column(mark)) => (Some(mark.column), mark.value, None),
            Some(Position::Files(files)) => (None, None, Some(files.into_keys().collect())),
            None => (None, None, None),
        };
        let (name, step) = (self.name.clone(), self.step.value.clone());
        Ok(CursorView { name, step, target: target.unwrap_or_default(), run_id, column, value, files })
    }

    /// The targets must be locked.
    pub fn reset(&self, targets: &[Target]) -> Result<()> {
        let holders = find(&self.name, targets)?.1.into_iter();
        holders
            .filter_map(|holder| targets[holder].destination.ledger())
            .try_for_each(|ledger| ledger.change_cursors(&[(self.name.clone(), None)].into()))
    }
}
