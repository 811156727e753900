//! Groups a read's targets by what they lack.

use std::collections::BTreeMap;

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::cursor::Position;
use super::lookup::{Holding, describe};
use super::owner::Relation;
use super::reading::Holder;
use super::{Cursors, Reading};
use crate::commit::{Content, Effect};
use crate::error::Result;
use crate::plan::Plan;

/// Where some of a read's targets go on from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Start {
    /// `None` if they hold nothing of the source.
    pub(super) position: Option<Position>,
    pub(super) intake: Intake,
    /// Whether to go on although the source has changed behind the position.
    pub(super) is_accepted: bool,
    /// Whether the targets are said to have all rows of the source, which are then only noted.
    pub(super) is_baseline: bool,
    /// If there is no position, the cursors of other sources in the read's targets.
    pub(super) rivals: Vec<Rival>,
}

/// Which of the rows at or behind the cursor a target takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Intake {
    /// Only those that it has never had, because it appends.
    #[default]
    New,
    /// Also those that have changed, if they have the cursor's value or none. Other targets of the read append.
    ChangedAtCursor,
    /// Also all that have changed.
    Changed,
    /// Every row within `lookback`, so that an aggregate of them is whole.
    Repeated,
}

/// The cursor of what seems to be another source. If this source has the rows that it knows, it is the same one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Rival {
    pub position: Position,
    /// What to say in that case.
    pub refusal: Diagnostic,
}

impl Cursors {
    /// The index of the start from which `read` feeds the target that is at `place` among those of `sink`.
    pub(super) fn start_for(&self, read: &str, sink: &str, place: usize) -> usize {
        let view = self.views_of_sinks.get(sink).and_then(|views| self.views.get(*views.get(place)?));
        view.and_then(|view| view.get(read)).copied().unwrap_or(0)
    }

    /// Keeps only the starts of `step`, if it is a sink, and otherwise those of the furthest targets.
    pub fn narrow_to(&mut self, step: &str) {
        let chosen = self
            .starts
            .iter()
            .map(|(read, starts)| (read.clone(), [starts[self.start_for(read, step, 0)].clone()].into()));
        self.starts = chosen.collect();
        self.views.clear();
        self.views_of_sinks.clear();
        self.holdings.clear();
    }
}

/// `holdings` are those of each read.
pub(super) fn arrange(plan: &Plan, mut holdings: Vec<Vec<Holding>>) -> Result<Cursors> {
    let mut starts_of_reads = BTreeMap::new();
    let mut views_of_targets = vec![BTreeMap::new(); plan.targets.len()];
    for (reading, holdings) in plan.readings.iter().zip(&mut holdings) {
        let rivals = rivals(plan, reading, holdings);
        let start_of = |holding: &Holding, target: usize| {
            let position = holding.cursor.as_ref().and_then(|cursor| cursor.position.clone());
            let is_baseline = holding.cursor.as_ref().is_some_and(|cursor| cursor.is_baseline);
            Start {
                is_baseline,
                rivals: if position.is_none() && !is_baseline { rivals.clone() } else { Vec::new() },
                position,
                intake: intake(plan, reading, plan.targets[target].effect),
                is_accepted: holding.cursor.as_ref().is_some_and(|cursor| cursor.is_accepted),
            }
        };
        let progress = |holding: &Holding| holding.cursor.as_ref().map(|it| (it.position.is_some(), it.generation));
        let Some(furthest) = holdings.iter().position_max_by_key(|holding| progress(holding)) else { continue };
        let furthest_holding = holdings[furthest].clone();
        let mut starts = vec![start_of(&furthest_holding, reading.holders[furthest].target)];
        let mut start_of_targets = BTreeMap::new();
        for (holder, holding) in reading.holders.iter().zip(holdings) {
            holding.start = index_in(&mut starts, start_of(holding, holder.target));
            start_of_targets.insert(holder.target, holding.start);
        }
        for &target in &reading.fed {
            let follow = || index_in(&mut starts, start_of(&furthest_holding, target));
            let start = *start_of_targets.entry(target).or_insert_with(follow);
            if start > 0 {
                views_of_targets[target].insert(reading.step.value.clone(), start);
            }
        }
        starts_of_reads.insert(reading.step.value.clone(), starts.into());
    }
    let mut views = vec![BTreeMap::new()];
    let mut views_of_sinks: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (target, view) in plan.targets.iter().zip(views_of_targets) {
        views_of_sinks.entry(target.step.value.clone()).or_default().push(index_in(&mut views, view));
    }
    let holdings = plan.readings.iter().map(|reading| reading.step.value.clone()).zip(holdings).collect();
    Ok(Cursors { starts: starts_of_reads, views, views_of_sinks, holdings })
}

/// Adds `item` unless it is there.
fn index_in<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// That of a target with this `effect`. Without a `lookback` all targets of a read have the same, and share its steps.
fn intake(plan: &Plan, reading: &Reading, effect: Effect) -> Intake {
    let appends = |holder: &Holder| plan.targets[holder.target].effect == Effect::Append;
    if reading.holders.iter().all(appends) {
        Intake::New
    } else if reading.has_lookback {
        if effect == Effect::Append { Intake::New } else { Intake::Repeated }
    } else if reading.holders.iter().any(appends) {
        Intake::ChangedAtCursor
    } else {
        Intake::Changed
    }
}

/// The cursors of other sources in the targets that have none of this read.
fn rivals(plan: &Plan, reading: &Reading, holdings: &[Holding]) -> Vec<Rival> {
    let is_new =
        |holding: &Holding| holding.found.is_none() && holding.cursor.is_none() && holding.content != Content::Emptied;
    let new = reading.holders.iter().zip(holdings).filter(|(_, holding)| is_new(holding));
    let is_partial = holdings.iter().any(|holding| holding.cursor.is_some());
    let sinks = new.clone().map(|(holder, _)| plan.targets[holder.target].step.as_str()).filter(|_| is_partial);
    let sinks = sinks.unique().collect_vec();
    let others = new.flat_map(|(_, holding)| holding.others.iter().map(|other| (&holding.target.1, other)));
    let others = others.filter(|(_, (relation, _))| *relation == Relation::OtherSource);
    let rivals = others.unique_by(|(_, (_, stored))| &stored.name).filter_map(|(target, (_, stored))| {
        let message = format!(
            "`{}` has rows that {target} seems to hold already, under another cursor: {}",
            reading.step.value,
            describe(stored)
        );
        let refusal = Diagnostic::new(message).help(reading.commands.to_settle(Some(&stored.id()), &sinks));
        Some(Rival { position: stored.cursor.position.clone()?, refusal })
    });
    rivals.collect()
}
