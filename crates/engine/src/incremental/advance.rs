//! The cursors' part in a commit.

use serde::{Deserialize, Serialize};

use super::cursor::{Cursor, Position, Stored};
use super::lookup::{Holding, ledger, related, version_1};
use super::owner::Relation;
use super::reading::{Holder, hash_of};
use super::{Cursors, Reading};
use crate::commit::{Content, CursorChanges, Effect, Target};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::runtime::Figures;

/// How far one start of a read has come in a run.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Advance {
    pub(super) position: Position,
    /// Whether any row or file was passed on.
    pub(super) has_news: bool,
}

/// What a run does to one target.
#[derive(Clone, Default)]
struct Outcome {
    changes: CursorChanges,
    is_fed: bool,
    has_news: bool,
    /// Whether one of `changes` does more than name this run.
    has_moved: bool,
    /// Whether it has rows or a cursor.
    exists: bool,
}

impl Advance {
    /// What a run's figures keep it under.
    pub(super) fn key(step: &str, start: usize) -> String {
        format!("{step}.{start}")
    }
}

/// A hash of the incremental sources whose cursors `target` holds.
pub(crate) fn sources_of(plan: &Plan, target: &Target) -> Option<String> {
    let holders = plan.readings.iter().flat_map(|reading| &reading.holders);
    let mut own = holders.filter(|holder| std::ptr::eq(&plan.targets[holder.target], target)).peekable();
    own.peek().is_some().then(|| format!("{:016x}", hash_of(own.map(|holder| holder.key.as_str()))))
}

/// Whether an earlier attempt has committed. Another would read later rows, which only some targets would take.
pub(crate) fn has_landed(plan: &Plan, run_id: &str, cursors: &Cursors) -> Result<bool> {
    let mut in_force = cursors.holdings.values().flatten().filter_map(|holding| holding.cursor.as_ref());
    if in_force.any(|cursor| cursor.run_id.as_deref() == Some(run_id)) {
        return Ok(true);
    }
    for target in plan.targets.iter().filter(|_| !plan.readings.is_empty()) {
        if target.has_landed(plan, run_id)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// What each target's commit does to its cursors, or `None` if the target stays as it is because nothing is new. Fails
/// if the cursors are no longer those that were `read`.
pub(crate) fn changes(
    plan: &Plan,
    run_id: &str,
    read: &Cursors,
    figures: &Figures,
) -> Result<Vec<Option<CursorChanges>>> {
    let mut outcomes = vec![Outcome::default(); plan.targets.len()];
    let readings =
        || plan.readings.iter().filter_map(|reading| Some((reading, read.holdings.get(reading.step.as_str())?)));
    for (reading, holdings) in readings() {
        let generations = holdings.iter().filter_map(|holding| Some(holding.cursor.as_ref()?.generation));
        let generation = generations.max().unwrap_or(0) + 1;
        if reading.holders.len() != holdings.len() {
            return Err(Error::Stale("the targets have changed since their cursors were looked up".to_owned()));
        }
        for (holder, holding) in reading.holders.iter().zip(holdings) {
            check_is_unmoved(plan, reading, holder, holding)?;
            let Advance { position, has_news } = advance(reading, holding.start, figures)?;
            let moved = Cursor {
                run_id: Some(run_id.to_owned()),
                position: Some(position),
                generation,
                ..Cursor::at_start(holder.owner.clone())
            };
            let outcome = &mut outcomes[holder.target];
            outcome.has_news |= has_news;
            outcome.exists |= holding.content != Content::Empty || holding.found.is_some();
            outcome.note(reading, holder, holding, &moved)?;
        }
        for &target in &reading.fed {
            let sink = plan.targets[target].step.as_str();
            let place = plan.targets[..target].iter().filter(|other| *other.step == sink).count();
            let start = read.start_for(&reading.step, sink, place);
            outcomes[target].is_fed = true;
            outcomes[target].has_news |= advance(reading, start, figures)?.has_news;
        }
    }
    let stays = plan.targets.iter().zip(&outcomes).map(|(target, outcome)| outcome.leaves_alone(target, figures));
    let stays = stays.collect::<Result<Vec<_>>>()?;
    for (reading, holdings) in readings() {
        let mut heirs = reading.holders.iter().zip(holdings).filter(|(_, holding)| holding.is_migrated).peekable();
        // The old cursor goes once each target has one of its own.
        let is_replaced = heirs.peek().is_some() && heirs.all(|(holder, _)| !stays[holder.target]);
        if is_replaced && let Some((keeper, _)) = version_1(plan, reading)? {
            outcomes[keeper].changes.entry(reading.name.clone()).or_default();
        }
    }
    for ((target, outcome), stays) in plan.targets.iter().zip(&mut outcomes).zip(&stays) {
        if !stays {
            outcome.mark_overwritten_cursors(target)?;
        }
    }
    Ok(outcomes.into_iter().zip(stays).map(|(outcome, stays)| (!stays).then_some(outcome.changes)).collect())
}

fn advance(reading: &Reading, start: usize, figures: &Figures) -> Result<Advance> {
    let reached = || figures.advances.lock().get(&Advance::key(&reading.step, start)).cloned();
    let advance = reading.advances.get(start).cloned().or_else(reached);
    advance.ok_or_else(|| Error::Bug("an incremental read did not end".to_owned()))
}

/// Fails if another run has moved the cursor, or has made one for this read.
fn check_is_unmoved(plan: &Plan, reading: &Reading, holder: &Holder, holding: &Holding) -> Result<()> {
    let target = &plan.targets[holder.target];
    let ledger = ledger(target)?;
    let name = holding.found.as_ref().map_or(&holder.key, |stored| &stored.name);
    let mut is_unmoved = holding.target.1 == target.name && Stored::read(ledger, name)? == holding.found;
    if is_unmoved && holding.found.is_none() {
        let is_known = |name: &String| holding.others.iter().any(|(_, stored)| stored.name == *name);
        let is_of_this_plan = |name: &String| {
            plan.readings.iter().any(|read| read.name == *name || read.holders.iter().any(|held| held.key == *name))
        };
        let names = ledger.cursor_names()?;
        let added = Stored::read_all(ledger, names.iter().filter(|name| !is_known(name) && !is_of_this_plan(name)))?;
        is_unmoved = related(reading, holder, added).iter().all(|(relation, _)| *relation > Relation::Own);
    }
    if is_unmoved { Ok(()) } else { Err(Error::Stale(format!("another run has moved the cursor `{}`", reading.name))) }
}

impl Outcome {
    /// Puts `moved` in the place of the cursor that `holding` has.
    fn note(&mut self, reading: &Reading, holder: &Holder, holding: &Holding, moved: &Cursor) -> Result<()> {
        let is_as_before = |Stored { name, cursor }: &Stored| {
            *name == holder.key
                && cursor.position == moved.position
                && cursor.owner == moved.owner
                && !cursor.is_accepted
                && !cursor.is_overwritten
        };
        self.has_moved |= holding.cursor.is_none() || !holding.found.as_ref().is_some_and(is_as_before);
        if let Some(stored) = &holding.found {
            self.changes.entry(stored.name.clone()).or_default();
        }
        // The rows that other sources' cursors stand for are gone too.
        if holding.content == Content::Emptied && reading.reloads_emptied {
            for (_, stored) in &holding.others {
                self.changes.entry(stored.name.clone()).or_default();
            }
        }
        self.changes.insert(holder.key.clone(), Some(moved.encode()?));
        Ok(())
    }

    /// If the run replaces all rows of `target`, notes that in each cursor there which the run does not move.
    fn mark_overwritten_cursors(&mut self, target: &Target) -> Result<()> {
        let Some(ledger) = target.destination.ledger().filter(|ledger| ledger.is_being_overwritten()) else {
            return Ok(());
        };
        let names = ledger.cursor_names()?;
        let unmoved = Stored::read_all(ledger, names.iter().filter(|name| !self.changes.contains_key(*name)))?;
        for Stored { name, cursor } in unmoved.into_iter().filter(|stored| !stored.cursor.is_overwritten) {
            self.changes.insert(name, Some(Cursor { is_overwritten: true, ..cursor }.encode()?));
        }
        Ok(())
    }

    /// Whether the run has nothing for `target`. It would otherwise empty one whose rows it replaces.
    fn leaves_alone(&self, target: &Target, figures: &Figures) -> Result<bool> {
        let Some(ledger) = target.destination.ledger().filter(|_| self.is_fed && !self.has_news) else {
            return Ok(false);
        };
        let has_no_rows = || figures.rows_out(target.writer).iter().all(|rows| *rows == 0);
        let is_idle = target.effect == Effect::Replace || !self.has_moved && has_no_rows();
        // One that holds no cursor has not been looked at.
        Ok(is_idle && (self.exists || self.changes.is_empty() && ledger.content()? != Content::Empty))
    }
}
