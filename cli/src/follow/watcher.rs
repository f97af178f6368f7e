//! Polling the state of one run.

use std::{mem::replace, time::Duration};

use anyhow::Result;
use hopwise_client::{Error, ResultSubscription};
use hopwise_protocol::views::{RunQuery, RunResult, RunView};

use crate::{queries::wait_for_current_result, session::Session, terminal::print_stderr};

/// Delays only progress updates: a published result triggers the next poll immediately.
pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub enum RunObservation {
    /// The run is not yet admitted, or the query failed with a transient error.
    Unavailable,
    Unfinished(Box<RunView>),
    /// The view is `None` if the leader does not have the run.
    Ended(Option<Box<RunView>>, Box<RunResult>),
}

pub struct RunWatcher<'a> {
    session: &'a Session,
    query: RunQuery,
    results: ResultSubscription,
    has_polled: bool,
    has_reported_outage: bool,
}

impl<'a> RunWatcher<'a> {
    pub async fn new(session: &'a Session, query: RunQuery) -> Result<Self> {
        let results = session.client.subscribe_to_results(&query.id).await?;
        Ok(Self { session, query, results, has_polled: false, has_reported_outage: false })
    }

    /// Every call but the first waits up to `POLL_INTERVAL` before it queries the run.
    pub async fn poll_run(&mut self) -> Result<RunObservation> {
        if replace(&mut self.has_polled, true) {
            self.results.wait_for_publication(POLL_INTERVAL).await;
        }
        let observation = self.query_run().await;
        match observation.as_ref().err().and_then(|error| error.downcast_ref::<Error>()) {
            Some(error) if error.is_transient() => {
                if !replace(&mut self.has_reported_outage, true) {
                    print_stderr(format!("Still waiting: {error}"));
                }
                Ok(RunObservation::Unavailable)
            }
            _ => {
                self.has_reported_outage = false;
                observation
            }
        }
    }

    async fn query_run(&self) -> Result<RunObservation> {
        let view = self.session.acquire_leader().await?.get_run(self.query.clone()).await?;
        Ok(match view.map(Box::new) {
            Some(view) if view.summary.status.has_ended() => {
                let result = wait_for_current_result(self.session, &view).await?;
                RunObservation::Ended(Some(view), result.into())
            }
            Some(view) => RunObservation::Unfinished(view),
            None => match self.session.client.get_result(None, &self.query.id).await? {
                Some(result) => RunObservation::Ended(None, result.into()),
                None => RunObservation::Unavailable,
            },
        })
    }
}
