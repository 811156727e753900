//! What `run` says when it has succeeded.

use anabranch_core::wording::counted;
use anabranch_driver::{PartitionReport, Report, StepReport};
use comfy_table::{CellAlignment, Table};
use indicatif::HumanCount;

use super::listing::size;

pub(super) fn summary(report: &Report) -> String {
    let mut table = Table::new();
    table
        .load_preset(comfy_table::presets::NOTHING)
        .set_header(["step", "verb", "rows in", "rows out", ""]);
    let count = |rows: u64| HumanCount(rows).to_string();
    for step in &report.steps {
        let total =
            |rows: fn(&PartitionReport) -> u64| count(step.partitions.iter().map(rows).sum());
        table.add_row([
            step.step.clone(),
            step.verb.clone(),
            total(|copy| copy.rows_in),
            total(|copy| copy.rows_out),
            remark(report, step),
        ]);
        for copy in step.partitions.iter().filter(|_| step.placed) {
            table.add_row([
                format!("  partition {}", copy.name),
                String::new(),
                count(copy.rows_in),
                count(copy.rows_out),
                if copy.worker == "local" {
                    String::new()
                } else {
                    format!("on {}", copy.worker)
                },
            ]);
        }
    }
    table
        .column_iter_mut()
        .skip(2)
        .take(2)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let spilled = if report.spilled_bytes > 0 {
        format!(", spilling {}", size(report.spilled_bytes))
    } else {
        String::new()
    };
    format!(
        "{}\n{} succeeded in {:.2} s{spilled} (run {})\n",
        table.trim_fmt(),
        report.pipeline,
        report.seconds,
        report.run_id
    )
}

fn remark(report: &Report, step: &StepReport) -> String {
    if let Some(source) = report
        .sources
        .iter()
        .find(|source| source.step == step.step)
    {
        let files = if source.files == 0 {
            String::new()
        } else {
            format!(" of {}", counted(source.files_read, "file"))
        };
        return counted(source.scans, "scan") + &files;
    }
    let mut targets = report
        .targets
        .iter()
        .filter(|target| target.step == step.step);
    match (targets.next(), targets.count()) {
        (None, _) => String::new(),
        (Some(only), 0) => only.path.clone(),
        (Some(first), more) => format!("{} and {more} more", first.path),
    }
}
