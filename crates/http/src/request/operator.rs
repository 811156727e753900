//! The operator that adds each call's reply to its row.
//!
//! GETs are sent as their rows come. Other calls wait until the whole input has come: by then no
//! type above can widen, and no row or `check` above can fail. The step then knows all of its calls, and can tell
//! whether they are those of an earlier attempt.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{assemble, column};
use anabranch_core::wording::counted;
use anabranch_engine::operators::{ColumnOrigin, StreamOperator};
use anabranch_engine::plan::Demand;
use anabranch_engine::runtime::{Batches, Input, Output, Task};
use anabranch_pipeline::Diagnostic;
use arrow::array::{BooleanArray, Int32Array, RecordBatch, StringViewArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::task::block_in_place;
use twox_hash::XxHash3_128;

use super::journal::{Journal, Reply, State};
use super::rows::CallMaker;
use super::sending::{Fate, OnNoAnswer, Policy, Sender};
use crate::template::CallTemplate;

pub(super) const STATUS: &str = "status";
pub(super) const RESPONSE: &str = "response";
/// A salvage looks up the replies of so many rows at once.
const REPLAYED_ROWS: usize = 64;

pub(super) struct Calls {
    pub template: CallTemplate,
    /// What messages call them: the method, and the URL as it is written.
    pub title: String,
    pub mode: Mode,
    pub policy: Policy,
}

pub(super) enum Mode {
    Get,
    /// Sends the calls that the journal at this path lacks. The list has the journals of all of the
    /// pipeline's steps.
    Send(PathBuf, Vec<PathBuf>),
    /// After a failure, passes on the rows whose replies the journal has, and sends nothing.
    Replay(PathBuf),
    /// Outside a run, sends nothing, and every reply is null.
    Skip,
}

/// The rows that have gone on with no reply, or with one that is no success.
#[derive(Default)]
struct Gaps {
    nulls: u64,
    unanswered: u64,
    first_cause: Option<String>,
    unsuccessful: u64,
    first_status: Option<u16>,
}

#[async_trait]
impl StreamOperator for Calls {
    fn describe(&self) -> String {
        format!("{} for each row", self.title)
    }

    fn demand(&self, wanted: &Demand, position: usize, _: &Schema) -> Demand {
        if position > 0 {
            return Demand::default();
        }
        let is_for_replies = matches!(self.mode, Mode::Get | Mode::Skip);
        Demand {
            rows: wanted.rows.filter(|_| is_for_replies),
            ..wanted.and(&self.template.columns).ordered()
        }
    }

    fn origin(&self, column: &str) -> ColumnOrigin {
        match column {
            STATUS | RESPONSE => {
                ColumnOrigin::Computed(Some(self.title.clone()), self.template.columns.clone())
            }
            _ => ColumnOrigin::Passed,
        }
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        // Any further inputs have no rows. They end when the checks above have passed.
        let batches = stream::iter(inputs).flat_map(Input::batches).boxed();
        match &self.mode {
            Mode::Get => match self.get(task, batches, output).await {
                Err(error) if task.may_end_early && error.is_of_the_rows() => Ok(()),
                other => other,
            },
            Mode::Send(path, all) => self.send(task, path, all, batches, output).await,
            Mode::Replay(path) => self.replay(task, path, batches, output).await,
            Mode::Skip => self.skip(task, batches, output).await,
        }
    }
}

impl Calls {
    fn maker(&self) -> CallMaker<'_> {
        CallMaker::new(&self.template, &self.title, !matches!(self.mode, Mode::Get))
    }

    async fn get(&self, task: &Task, mut batches: Batches, output: &mut Output) -> Result<()> {
        let sender = Sender::new(self.policy, &task.run, None)?;
        let mut maker = self.maker();
        let mut gaps = Gaps::default();
        let mut left = task.rows_wanted.unwrap_or(u64::MAX);
        while left > 0
            && let Some(batch) = batches.try_next().await?
        {
            let rows = left.min(batch.num_rows() as u64);
            left -= rows;
            self.call_rows(
                &batch.slice(0, rows as usize),
                &mut maker,
                &sender,
                &mut gaps,
                output,
            )
            .await?;
        }
        gaps.report(task);
        Ok(())
    }

    async fn send(
        &self,
        task: &Task,
        path: &Path,
        all_journals: &[PathBuf],
        mut batches: Batches,
        output: &mut Output,
    ) -> Result<()> {
        let journal = block_in_place(|| Journal::open(path, &task.run.monitor))?;
        let mut maker = self.maker();
        let mut held = Vec::new();
        let mut known = 0;
        let mut has_new = false;
        while let Some(batch) = batches.try_next().await? {
            for call in maker.calls(&batch)?.into_iter().flatten() {
                let is_known = journal.has(call.key);
                known += usize::from(is_known);
                has_new |= !is_known;
            }
            held.push(task.run.store.hold(batch)?);
        }
        if has_new && known < journal.count() {
            return Err(other_rows(journal.count() - known).into());
        }
        if has_new && known == 0 {
            let former =
                block_in_place(|| journal.count_of_former_steps(all_journals, &task.run.monitor))?;
            if former > 0 {
                return Err(other_step(former).into());
            }
        }

        // The folder's name stands for the pipeline and the run, and the file's for the step.
        let names = path
            .iter()
            .rev()
            .take(2)
            .map(|name| name.to_string_lossy())
            .join(" ");
        let run_key = XxHash3_128::oneshot(names.as_bytes());
        let sender = Sender::new(self.policy, &task.run, Some((&journal, run_key)))?;
        let mut maker = self.maker();
        let mut gaps = Gaps::default();
        for batch in held {
            self.call_rows(&batch.into_batch()?, &mut maker, &sender, &mut gaps, output)
                .await?;
        }
        gaps.report(task);
        Ok(())
    }

    async fn call_rows(
        &self,
        batch: &RecordBatch,
        maker: &mut CallMaker<'_>,
        sender: &Sender<'_>,
        gaps: &mut Gaps,
        output: &mut Output,
    ) -> Result<()> {
        let calls = maker.calls(batch)?;
        let mut done = 0;
        while done < calls.len() {
            let mut replies = Vec::new();
            for (row, fate) in (done..).zip(sender.round(&calls[done..])?) {
                replies.push(match fate {
                    Fate::Answered(reply) => {
                        if !(200..300).contains(&reply.status) {
                            gaps.unsuccessful += 1;
                            gaps.first_status.get_or_insert(reply.status);
                        }
                        Some(reply)
                    }
                    Fate::NoCall => {
                        gaps.nulls += 1;
                        None
                    }
                    Fate::Unanswered(cause) if self.policy.on_no_answer == OnNoAnswer::Fail => {
                        // A salvage keeps the rows before it.
                        push(&batch.slice(done, replies.len()), &replies, output).await?;
                        return Err(maker.of_row(batch, row, cause));
                    }
                    Fate::Unanswered(cause) => {
                        gaps.unanswered += 1;
                        gaps.first_cause.get_or_insert_with(|| {
                            maker.of_row(batch, row, cause).into_diagnostic().message
                        });
                        None
                    }
                });
            }
            push(&batch.slice(done, replies.len()), &replies, output).await?;
            done += replies.len();
        }
        Ok(())
    }

    async fn replay(
        &self,
        task: &Task,
        path: &Path,
        mut batches: Batches,
        output: &mut Output,
    ) -> Result<()> {
        let journal = block_in_place(|| Journal::open(path, &task.run.monitor))?;
        let goes_on_unanswered = self.policy.on_no_answer == OnNoAnswer::Continue;
        let mut maker = self.maker();
        while let Some(whole) = batches.try_next().await? {
            for batch in anabranch_core::batches::slices(whole, REPLAYED_ROWS) {
                // A row that had not got past this step has `None`.
                let mut replies = Vec::new();
                for call in maker.calls(&batch)? {
                    replies.push(
                        match call.map(|call| journal.state(call.key)).transpose()? {
                            Some(State::Answered(reply)) => Some(Some(reply)),
                            Some(State::Sent) if goes_on_unanswered => Some(None),
                            Some(State::Sent | State::Unsent) => None,
                            None => Some(None),
                        },
                    );
                }
                let has_passed =
                    BooleanArray::from(replies.iter().map(Option::is_some).collect_vec());
                if has_passed.false_count() > 0 && !task.may_end_early {
                    return Err(Diagnostic::new(
                        "some calls have no answer, and a step below needs all rows",
                    )
                    .into());
                }
                let replies = replies.into_iter().flatten().collect_vec();
                push(&filter_record_batch(&batch, &has_passed)?, &replies, output).await?;
            }
        }
        Ok(())
    }

    async fn skip(&self, task: &Task, mut batches: Batches, output: &mut Output) -> Result<()> {
        let method = &self.template.method;
        task.warn(Diagnostic::new(format!(
            "only a run sends a {method}, so `{STATUS}` and `{RESPONSE}` are null here"
        )));
        let mut maker = self.maker();
        while let Some(batch) = batches.try_next().await? {
            maker.calls(&batch)?;
            push(&batch, &vec![None; batch.num_rows()], output).await?;
        }
        Ok(())
    }
}

async fn push(batch: &RecordBatch, replies: &[Option<Reply>], output: &mut Output) -> Result<()> {
    let replies = replies.iter().map(Option::as_ref);
    let with_replies = assemble(output.schema(), batch.num_rows(), |wanted| {
        Ok(match wanted.name().as_str() {
            STATUS => Arc::new(
                replies
                    .clone()
                    .map(|it| Some(i32::from(it?.status)))
                    .collect::<Int32Array>(),
            ),
            RESPONSE => Arc::new(
                replies
                    .clone()
                    .map(|it| Some(it?.response.as_str()))
                    .collect::<StringViewArray>(),
            ),
            other => column(batch, other)?.clone(),
        })
    })?;
    output.push(with_replies).await
}

/// The refusal of new calls that may be earlier ones in another form, as with a random value.
fn other_rows(gone: usize) -> Diagnostic {
    Diagnostic::new(format!(
        "an earlier attempt of this run has sent {} that no row gives now, so the rows that have not been sent cannot be told",
        counted(gone as u64, "request")
    ))
    .help("put the step and its rows back as they were; a run with another --run-id sends every request")
}

/// The refusal of calls that may be those of a step which has been renamed.
fn other_step(sent: usize) -> Diagnostic {
    Diagnostic::new(format!(
        "an earlier attempt of this run has sent {} from a step that is now renamed or gone, so this step could repeat them",
        counted(sent as u64, "request")
    ))
    .help("give the step its former name; a run with another --run-id sends every request")
}

impl Gaps {
    fn report(self, task: &Task) {
        if self.nulls > 0 {
            let rows = counted(self.nulls, "row");
            task.warn(Diagnostic::new(format!(
                "{rows} had a null in the call, and so got no call and a null `{STATUS}`"
            )));
        }
        if let Some(first) = self.first_status {
            let calls = counted(self.unsuccessful, "call");
            let failed = format!("{calls} got a `{STATUS}` that is not 2xx; the first is {first}");
            task.warn(Diagnostic::new(failed).help("to fail on such a status, add a `check`"));
        }
        if let Some(first) = self.first_cause {
            let calls = counted(self.unanswered, "call");
            task.warn(Diagnostic::new(format!(
                "{calls} got no answer, and so a null `{STATUS}`; the first: {first}"
            )));
        }
    }
}
