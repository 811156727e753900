//! The tables that jobs write, and the jobs that compact them.

use twox_hash::XxHash3_64;

use super::{Queue, jobs};
use crate::store::Tx;
use crate::table::KnownTable;
use crate::{Error, JobKind, JobSpec, Result, WrittenTable};

const COMPACTION_SCHEDULE: &str = "5m";

fn compactions(tx: &mut Tx<'_>) -> Result<Vec<JobSpec>> {
    let specs = tx.values::<String>("SELECT spec FROM jobs ORDER BY name", &[])?;
    let specs = specs
        .iter()
        .map(|spec| serde_json::from_str::<JobSpec>(spec))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(specs
        .into_iter()
        .filter(|spec| spec.kind == JobKind::Compaction)
        .collect())
}

/// Notes a table that `writer` has written. When it first has a policy, it gets a job, which a user
/// may then remove.
pub(super) fn note(tx: &mut Tx<'_>, table: &WrittenTable, writer: &JobSpec) -> Result<()> {
    let id = format!("{:016x}", XxHash3_64::oneshot(table.path.as_bytes()));
    let changed = tx.value::<String>(
        "INSERT INTO known_tables VALUES ($1, $2, $3)
         ON CONFLICT (id) DO UPDATE SET has_policy = $3 WHERE known_tables.has_policy <> $3 RETURNING id",
        &[&id, &table.path, &table.has_policy],
    )?;
    if changed.is_none()
        || !table.has_policy
        || compactions(tx)?
            .iter()
            .any(|job| job.pipeline == table.path)
    {
        return Ok(());
    }
    let folder = table
        .path
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .chars()
        .filter(|c| !c.is_control())
        .take(60);
    let mut name = format!("compact-{}", String::from_iter(folder));
    if tx
        .value::<String>("SELECT name FROM jobs WHERE name = $1", &[&name])?
        .is_some()
    {
        name += &format!("-{id}");
    }
    let schedule = Some(COMPACTION_SCHEDULE.to_owned());
    let cluster = writer.cluster.clone();
    let plain = JobSpec::new(name, table.path.clone());
    jobs::put(
        tx,
        &JobSpec {
            kind: JobKind::Compaction,
            schedule,
            memory: writer.memory,
            cluster,
            ..plain
        },
    )
}

impl Queue {
    pub(crate) fn tables(&self) -> Result<Vec<KnownTable>> {
        self.store.read(|tx| {
            let jobs = compactions(tx)?;
            let tables = tx.all::<KnownTable>("SELECT * FROM known_tables ORDER BY path", &[])?;
            let job_of = |path: &str| {
                jobs.iter()
                    .find(|job| job.pipeline == path)
                    .map(|job| job.name.clone())
            };
            Ok(tables
                .into_iter()
                .map(|table| KnownTable {
                    compacted_by: job_of(&table.path),
                    ..table
                })
                .collect())
        })
    }

    pub(crate) fn table(&self, id: &str) -> Result<KnownTable> {
        let found = self
            .store
            .read(|tx| tx.one("SELECT * FROM known_tables WHERE id = $1", &[&id]))?;
        found.ok_or_else(|| Error::Missing(format!("there is no table `{id}`")))
    }
}
