//! What is left to do once a run has ended. A chore is added with that end, so none is lost; it may
//! be done twice.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Queue;
use super::attempts::claim_of;
use crate::store::Tx;
use crate::{JobKind, JobSpec, Outcome, Result, Run, Status};

pub(crate) const WEBHOOK: &str = "webhook";
pub(crate) const TIDY: &str = "tidy";
const MAX_TRIES: u32 = 6;
/// The wait for a second try, which is longer than a webhook may take. It doubles with each further
/// one.
const BACK_OFF: Duration = Duration::from_secs(15);

/// One try at a chore. A webhook's content is a [`Delivery`], and that of tidying a claim. Both are
/// stored formats.
#[derive(Deserialize)]
pub(crate) struct Chore {
    pub run: String,
    attempt: u32,
    kind: String,
    content: String,
    tries: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Delivery {
    pub url: String,
    pub body: Value,
}

impl Chore {
    pub fn content<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_str(&self.content)?)
    }
}

/// Adds the chores of a run that has just ended. `outline` is that of its last attempt's ending.
pub(super) fn add(tx: &mut Tx<'_>, run: &Run, spec: &JobSpec, outline: Option<&str>) -> Result<()> {
    let url = match run.status {
        Status::Succeeded => spec.on_success.clone(),
        Status::Failed => spec.on_failure.clone(),
        _ => None,
    };
    let last = run.attempts.last();
    let mut chores = Vec::from_iter(url.map(|url| {
        (
            WEBHOOK,
            json!(Delivery {
                url,
                body: webhook_body(run.clone(), outline)
            }),
        )
    }));

    // Each attempt clears away what those before it have left, and one that could report has done
    // so with its own.
    let sql = "SELECT count(*) FROM attempts WHERE run = $1 AND number = $2 AND report IS NULL";
    let number = last.map_or(0, |attempt| attempt.number);
    let was_killed = last.is_some_and(|attempt| {
        !matches!(attempt.outcome, Some(Outcome::Succeeded | Outcome::Invalid))
    }) && tx.value(sql, &[&run.id, &number])? == Some(1);
    if was_killed && spec.kind == JobKind::Pipeline {
        chores.push((TIDY, json!(claim_of(tx, &run.id)?)));
    }
    chores.into_iter().try_for_each(|(kind, content)| {
        tx.execute(
            "INSERT INTO chores (run, attempt, kind, content, due) VALUES ($1, $2, $3, $4, NOW) ON CONFLICT DO NOTHING",
            &[&run.id, &number, &kind, &content.to_string()],
        )
    })
}

fn remove(tx: &mut Tx<'_>, chore: &Chore) -> Result<()> {
    tx.execute(
        "DELETE FROM chores WHERE run = $1 AND attempt = $2 AND kind = $3",
        &[&chore.run, &chore.attempt, &chore.kind],
    )
}

impl Queue {
    /// Takes a chore that is due. It is due again later, unless it gets done or this is its last
    /// try.
    pub(crate) fn take_chore(&self, kind: &str) -> Result<Option<Chore>> {
        let sql = "SELECT run, attempt, kind, content, tries FROM chores WHERE kind = $1 AND due <= $2 ORDER BY due LIMIT 1";
        let due = |tx: &mut Tx<'_>| tx.one::<Chore>(sql, &[&kind, &{ tx.now }]);
        if self.store.read(due)?.is_none() {
            return Ok(None);
        }
        self.store.write(|tx| {
            let Some(chore) = due(tx)? else { return Ok(None) };
            if chore.tries + 1 >= MAX_TRIES {
                return remove(tx, &chore).map(|()| Some(chore));
            }
            tx.execute(
                "UPDATE chores SET tries = tries + 1, due = $4 WHERE run = $1 AND attempt = $2 AND kind = $3",
                &[&chore.run, &chore.attempt, &chore.kind, &(tx.now + BACK_OFF * (1 << chore.tries))],
            )?;
            Ok(Some(chore))
        })
    }

    pub(crate) fn chore_is_done(&self, chore: &Chore) -> Result<()> {
        self.store.write(|tx| remove(tx, chore))
    }
}

/// What is posted about a run that has ended. `outline` is that of the last attempt's
/// [`crate::Ending`].
///
/// An error can quote a row's values in the words of any database or library, so no error's text is
/// ever posted.
fn webhook_body(mut run: Run, outline: Option<&str>) -> serde_json::Value {
    let last = run.attempts.last().map(|attempt| attempt.number);
    for attempt in run
        .attempts
        .iter_mut()
        .filter(|attempt| attempt.error.is_some())
    {
        let outline =
            outline
                .filter(|_| Some(attempt.number) == last)
                .unwrap_or(match attempt.outcome {
                    Some(Outcome::Invalid) => "the pipeline is invalid",
                    Some(Outcome::Cancelled) => "it was cancelled",
                    Some(Outcome::Lost) => "its worker was lost",
                    _ => "the attempt failed",
                });
        attempt.error = Some(format!(
            "{outline}; `anabranch job logs {}` says more",
            run.id
        ));
    }
    let text = format!("{}: run {} {}", run.job, run.id, run.status.name());
    let error = run
        .attempts
        .last()
        .and_then(|attempt| attempt.error.as_ref());
    json!({"text": text, "job": run.job, "status": run.status, "error": error, "run": run})
}
