//! What `run` says of a workflow's tasks.

use anabranch_core::columns::abbreviate;
use anabranch_core::wording::counted;
use anabranch_workflow::{Report, RunStatus, TaskReport, TaskStatus};
use comfy_table::{CellAlignment, Table};
use itertools::Itertools;

/// Of one loop.
const SHOWN_FAILURES: usize = 20;

/// How a task that has not failed has ended.
pub(super) fn outcome(task: &TaskReport) -> String {
    match task.status {
        TaskStatus::Succeeded if task.earlier => "succeeded in an earlier attempt".to_owned(),
        TaskStatus::Succeeded => format!("succeeded in {:.2} s", task.seconds),
        other => other.name().to_owned(),
    }
}

pub(crate) fn summary(report: &Report) -> String {
    let mut table = Table::new();
    table
        .load_preset(comfy_table::presets::NOTHING)
        .set_header(["task", "action", "status", "seconds", ""]);
    report
        .tasks
        .iter()
        .for_each(|task| add_task(&mut table, task, 0));
    table
        .column_iter_mut()
        .skip(3)
        .take(1)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let status = match report.status {
        RunStatus::Succeeded => "succeeded in",
        RunStatus::Failed => "failed after",
        RunStatus::Cancelled | RunStatus::Suspended => "was stopped after",
    };
    format!(
        "{}\n{} {status} {:.2} s (run {})\n",
        table.trim_fmt(),
        report.workflow,
        report.seconds,
        report.run_id
    )
}

/// With the rows of its loop that have failed, and the tasks of its workflow.
fn add_task(table: &mut Table, task: &TaskReport, depth: usize) {
    let has_run = task.status != TaskStatus::Skipped && !task.earlier;
    table.add_row([
        format!("{}{}", "  ".repeat(depth), task.task),
        task.action.to_owned(),
        task.status.name().to_owned(),
        if has_run {
            format!("{:.2}", task.seconds)
        } else {
            String::new()
        },
        remark(task),
    ]);
    let failed = task
        .items
        .iter()
        .flatten()
        .filter(|item| item.status == TaskStatus::Failed);
    for part in failed.take(SHOWN_FAILURES).chain(&task.tasks) {
        add_task(table, part, depth + 1);
    }
}

fn remark(task: &TaskReport) -> String {
    let items = task.items.as_ref().map(|items| {
        let counts = [
            TaskStatus::Succeeded,
            TaskStatus::Failed,
            TaskStatus::Skipped,
        ]
        .map(|status| {
            (
                items.iter().filter(|item| item.status == status).count(),
                status.name(),
            )
        });
        let mut counts = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, name)| format!("{count} {name}"));
        if items.is_empty() {
            "no rows to loop over".to_owned()
        } else {
            counts.join(", ")
        }
    });
    let has_parts = task.items.is_some() || !task.tasks.is_empty();
    let remarks = [
        task.earlier.then(|| "in an earlier attempt".to_owned()),
        (task.may_fail && task.status == TaskStatus::Failed).then(|| "may fail".to_owned()),
        items,
        task.rows
            .map(|rows| format!("wrote {}", counted(rows, "row"))),
        task.error.as_deref().filter(|_| !has_parts).map(abbreviate),
    ];
    remarks.into_iter().flatten().join("; ")
}
