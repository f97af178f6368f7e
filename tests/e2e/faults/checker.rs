//! Compares the published results with the tools' log, and resolves or replays dead letters as an operator
//! would.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use hopwise_client::StreamReader;
use hopwise_protocol::StreamKind;
use hopwise_protocol::SubjectToken;
use hopwise_protocol::views::{DeadLetterFilter, DeadLetterView};
use hopwise_protocol::wire::{Letters, Replay, Resolve, command::Kind};
use hopwise_tests::WAIT_TIMEOUT;
use hopwise_tests::prelude::*;
use tokio_util::task::AbortOnDropHandle;

use super::workload::{self, Workload};

/// Faults can exhaust a task's attempts. Any reason other than these and `outcome_unknown` is a bug in
/// Hopwise.
const REPLAYABLE_REASONS: [&str; 2] = ["attempts_exhausted", "worker_lost"];

const DEAD_LETTER_QUERY_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The `[revision, status, output]` of each published result, by run id, in order.
type PublishedResults = HashMap<String, Vec<Value>>;

pub struct Checker<'a> {
    environment: &'a TestEnvironment,
    workload: &'a Workload,
    published: Arc<Mutex<PublishedResults>>,
    /// A dead letter is handled on its second poll, so that a call from a just-resumed worker is in the log.
    seen_dead_letter_ids: HashSet<SubjectToken>,
    handled_counts: BTreeMap<String, usize>,
    _reader_task: AbortOnDropHandle<Result<()>>,
}

impl<'a> Checker<'a> {
    pub fn start(environment: &'a TestEnvironment, workload: &'a Workload) -> Self {
        let published = Arc::<Mutex<PublishedResults>>::default();
        let (mut reader, reader_results) =
            (StreamReader::new(environment.connection().clone(), StreamKind::Results, 0), published.clone());
        let _reader_task = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let result: Value = serde_json::from_slice(&reader.read_message().await?.message.payload)?;
                let run = result["run"].as_str().unwrap_or_default().to_owned();
                let summary = json!([result["revision"], result["status"], result["output"]]);
                reader_results.lock().unwrap().entry(run).or_default().push(summary);
            }
        }));
        Self {
            environment,
            workload,
            published,
            seen_dead_letter_ids: HashSet::new(),
            handled_counts: BTreeMap::new(),
            _reader_task,
        }
    }

    /// The number of runs that have at least one result.
    pub fn count_results(&self) -> usize {
        self.published.lock().unwrap().len()
    }

    pub async fn wait_for_results(&self, count: usize) -> Result<()> {
        loop {
            let initial_count = self.count_results();
            if initial_count >= count {
                return Ok(());
            }
            wait_until_true(&format!("result {} of {count}", initial_count + 1), async || {
                Ok(self.count_results() > initial_count)
            })
            .await?;
        }
    }

    /// No process may be suspended. A request that the fleet cannot serve is retried on the next call.
    pub async fn handle_dead_letters(&mut self) -> Result<()> {
        let client = self.environment.client();
        let response = tokio::time::timeout(
            DEAD_LETTER_QUERY_TIMEOUT,
            client.list_dead_letters(DeadLetterFilter::default()),
        )
        .await;
        let Ok(Ok(dead_letters)) = response else { return Ok(()) };
        for dead_letter in dead_letters {
            if self.seen_dead_letter_ids.insert(dead_letter.id.clone()) {
                continue;
            }
            let (action, command) = self.choose_command(&dead_letter)?;
            let Ok(verdict) = client.send_command(command).await else { break };
            *self.handled_counts.entry(action).or_default() += verdict.applied.len();
        }
        Ok(())
    }

    fn choose_command(&self, dead_letter: &DeadLetterView) -> Result<(String, Kind)> {
        let (reason, id) = (dead_letter.reason.as_str(), dead_letter.id.to_string());
        ensure!(
            reason == "outcome_unknown" || REPLAYABLE_REASONS.contains(&reason),
            "unexpected dead letter: {dead_letter:?}"
        );
        let payments = self
            .workload
            .list_payments(workload::parse_order_number(dead_letter.run.as_deref().unwrap_or_default())?);
        Ok(match payments.first().filter(|_| reason == "outcome_unknown") {
            Some(payment) => {
                let resolve = Resolve { letter: id, value_json: json!(payment.receipt).to_string() };
                (format!("{reason} resolved"), Kind::Resolve(resolve))
            }
            None => {
                let letters = Some(Letters { ids: vec![id], ..Letters::default() });
                (format!("{reason} replayed"), Kind::Replay(Replay { letters, ..Replay::default() }))
            }
        })
    }

    fn list_unfinished_runs(&self, run_count: usize) -> Vec<String> {
        let published = self.published.lock().unwrap();
        let succeeded =
            |id: &String| published.get(id).into_iter().flatten().any(|summary| summary[1] == "succeeded");
        (0..run_count).map(workload::format_run_id).filter(|id| !succeeded(id)).collect()
    }

    /// Waits for every run to succeed, as long as there is progress, and then verifies each.
    pub async fn verify_runs(mut self, run_count: usize) -> Result<String> {
        let (mut remaining_count, mut last_progress) = (run_count, Instant::now());
        loop {
            let unfinished = self.list_unfinished_runs(run_count);
            let Some(first) = unfinished.first() else { break };
            if unfinished.len() < remaining_count {
                (remaining_count, last_progress) = (unfinished.len(), Instant::now());
            } else if last_progress.elapsed() > WAIT_TIMEOUT {
                let view =
                    self.environment.get_run(first).fetch_view().await.map(|view| json!(view).to_string());
                bail!("{remaining_count} runs are lost, such as {first}: {view:?}");
            }
            self.handle_dead_letters().await?;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        // A duplicate task that is still queued has not reached the log yet.
        let is_queue_empty = async || {
            Ok(self.environment.connection().get_stream_info(StreamKind::Tasks).await?.state.messages == 0)
        };
        wait_until_true("the task queue to empty", is_queue_empty).await?;

        let published = self.published.lock().unwrap();
        ensure!(
            published.len() == run_count,
            "{} runs have results, but {run_count} were submitted",
            published.len()
        );
        for order_number in 0..run_count {
            let (payments, results) = (
                self.workload.list_payments(order_number),
                &published[&workload::format_run_id(order_number)],
            );
            verify_run(order_number, &payments, results)
                .with_context(|| format!("run {order_number}: {payments:?}, {}", json!(results)))?;
        }
        Ok(format!("none lost, none wrong, none paid twice; dead letters: {:?}", self.handled_counts))
    }
}

fn verify_run(order_number: usize, payments: &[workload::Payment], results: &[Value]) -> Result<()> {
    let [payment] = payments else { bail!("the order was paid {} times", payments.len()) };
    ensure!(payment.amount == workload::compute_price(order_number), "the paid amount is incorrect");
    let last_result =
        results.iter().max_by_key(|summary| summary[0].as_u64()).context("the run has no result")?;
    ensure!(
        last_result[1] == "succeeded" && last_result[2] == payment.receipt,
        "the output is not the payment's receipt"
    );
    for result in results {
        let is_repeat_or_failure =
            result == last_result || (result[0] != last_result[0] && result[1] == "failed");
        ensure!(is_repeat_or_failure, "the results contradict each other");
    }
    Ok(())
}

#[test]
fn verify_run_detects_each_kind_of_violation() {
    let build_payment = |amount: usize| workload::Payment { amount: json!(amount), receipt: "r".into() };
    let (correct, success) = (build_payment(workload::compute_price(1)), json!([2, "succeeded", "r"]));
    for (expected_error, payments, results) in [
        ("", vec![correct.clone()], vec![json!([1, "failed", null]), success.clone(), success.clone()]),
        ("0 times", vec![], vec![success.clone()]),
        ("2 times", vec![correct.clone(), correct.clone()], vec![success.clone()]),
        ("amount", vec![build_payment(0)], vec![success.clone()]),
        ("no result", vec![correct.clone()], vec![]),
        ("output", vec![correct.clone()], vec![json!([1, "succeeded", "other-receipt"])]),
        ("contradict", vec![correct.clone()], vec![json!([2, "failed", null]), success.clone()]),
    ] {
        let actual_error = verify_run(1, &payments, &results).err().map_or_default(|error| error.to_string());
        assert!(
            actual_error.contains(expected_error) && actual_error.is_empty() == expected_error.is_empty(),
            "{expected_error}: {actual_error}"
        );
    }
}
