//! Turns a plan's instances into tasks joined by queues.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};

use super::output::{Action, Branch};
use super::queues::{Queues, Sender};
use super::{Input, Output, Run, Task};
use crate::error::Result;
use crate::exchange::Router;
use crate::operators::{Lane, concat};
use crate::plan::{Plan, Work};

struct Wiring<'a> {
    plan: &'a Plan,
    run: &'a Arc<Run>,
    /// For each instance, the instances that read it, each with the position of that input.
    readers: Vec<Vec<(usize, usize)>>,
    /// For each instance, input position and sending copy, the queues that the sender fills.
    senders: Vec<Vec<Vec<Vec<Sender>>>>,
}

pub(super) fn tasks(plan: &Plan, run: &Arc<Run>) -> Result<Vec<BoxFuture<'static, Result<()>>>> {
    let count = plan.instances.len();
    let mut wiring =
        Wiring { plan, run, readers: vec![Vec::new(); count], senders: (0..count).map(|_| Vec::new()).collect() };
    let queues = Queues::new(run.store.clone());
    let mut tasks = Vec::new();
    // Going upstream, every queue exists before the task that fills it.
    for (index, instance) in plan.instances.iter().enumerate().rev() {
        let node = &plan.nodes[instance.node];
        for (position, (input, _)) in instance.inputs.iter().enumerate() {
            wiring.readers[*input].insert(0, (index, position));
            let senders = plan.nodes[node.inputs[position]].edge.copies();
            wiring.senders[index].push((0..senders).map(|_| Vec::new()).collect());
        }
        let mut lanes = match &node.work {
            Work::Rows(_) => continue,
            Work::Source(source) => {
                let figures = run.figures.source(instance.node);
                figures.start_scan();
                source.scan(&wiring.task(index, 0), &instance.output, node.edge.copies(), figures)
            }
            _ => Vec::new(),
        };
        for copy in 0..node.edge.copies() {
            let ticket = queues.add_task();
            let mut inputs = Vec::new();
            for (position, (_, schema)) in instance.inputs.iter().enumerate() {
                let senders = &mut wiring.senders[index][position];
                let (senders, schema, is_staged) = match &node.work {
                    // The sender's router has dropped the columns that only it needed.
                    Work::Exchange(exchange) => (&mut senders[..], &instance.output, exchange.is_staged),
                    _ => (&mut senders[copy..=copy], schema, false),
                };
                let (inlet, filled_by) = queues.add_inlet(&ticket, senders.len(), is_staged);
                senders.iter_mut().zip(filled_by).for_each(|(queues, sender)| queues.push(sender));
                inputs.push(Input::new(inlet, schema.clone(), run.figures.counter(instance.node, copy)));
            }
            let task = wiring.task(index, copy);
            let mut output = Output::new(
                ticket,
                instance.output.clone(),
                run.figures.counter(instance.node, copy),
                wiring.branches(index, copy)?,
            );
            let (lane, operator) =
                (lanes.pop(), if let Work::Stream(operator) = &node.work { Some(operator.clone()) } else { None });
            tasks.push(
                async move {
                    let result = match (lane, operator) {
                        (Some(lane), _) => read(&task, lane, &mut output).await,
                        (_, Some(operator)) => operator.run(&task, inputs, &mut output).await,
                        _ => receive(&task, inputs, &mut output).await,
                    };
                    result.map(|()| output.finish()).map_err(|error| error.in_step(&task.step))
                }
                .boxed(),
            );
        }
    }
    Ok(tasks)
}

impl Wiring<'_> {
    fn task(&self, index: usize, copy: usize) -> Task {
        let instance = &self.plan.instances[index];
        let node = &self.plan.nodes[instance.node];
        Task {
            run: self.run.clone(),
            step: self.plan.steps[node.step].name.clone(),
            partition: node.edge.partitions.get(copy).cloned().unwrap_or_default(),
            rows_wanted: instance.rows,
            condition: self.plan.conditions[instance.node].clone(),
            copy,
        }
    }

    /// Everything that runs inside one task below its own node, each branch after the one that feeds it.
    fn branches(&mut self, root: usize, copy: usize) -> Result<Vec<Branch>> {
        let mut branches = Vec::new();
        let mut pending: Vec<_> = self.readers[root].iter().rev().map(|reader| (0, *reader)).collect();
        while let Some((depth, (index, position))) = pending.pop() {
            let instance = &self.plan.instances[index];
            let (schema, node) = (&instance.inputs[position].1, &self.plan.nodes[instance.node]);
            let task = self.task(index, copy);
            let senders = std::mem::take(&mut self.senders[index][position][copy]);
            let action = match &node.work {
                Work::Rows(operator) => {
                    pending.extend(self.readers[index].iter().rev().map(|reader| (depth + 1, *reader)));
                    let transform = operator.start(&task, schema, &instance.output);
                    Action::Transform(
                        transform.map_err(|error| error.in_step(&task.step))?,
                        self.run.figures.counter(instance.node, copy),
                    )
                }
                Work::Exchange(exchange) => {
                    let sample = node.edge.is_placed.then(|| self.run.figures.key_sample(instance.node));
                    Action::Send(
                        Some(Router::new(exchange, copy, senders.len(), instance.output.clone(), sample)),
                        senders,
                    )
                }
                _ => Action::Send(None, senders),
            };
            branches.push(Branch::new(depth, task.step, schema.clone(), action));
        }
        Ok(branches)
    }
}

async fn read(task: &Task, lane: Lane, output: &mut Output) -> Result<()> {
    for batch in lane {
        let batch = batch?;
        task.run.monitor.count_rows(batch.num_rows());
        output.push(batch).await?;
    }
    Ok(())
}

/// The receiving end of an exchange. It joins the slivers that many partitions make of a batch, and copies no others.
async fn receive(task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
    let batch_rows = task.run.settings.batch_rows;
    for input in inputs {
        let schema = input.schema().clone();
        let mut batches = input.merged();
        let (mut slivers, mut rows) = (Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            let is_sliver = batch.num_rows() < batch_rows / 8;
            if rows >= batch_rows / 2 || rows > 0 && !is_sliver {
                output.push(concat(&schema, &std::mem::take(&mut slivers))?).await?;
                rows = 0;
            }
            if is_sliver {
                rows += batch.num_rows();
                slivers.push(batch);
            } else {
                output.push(batch).await?;
            }
        }
        output.push(concat(&schema, &slivers)?).await?;
    }
    Ok(())
}
