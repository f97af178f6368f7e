//! Connects to NATS, and turns asynchronous denials and reconnections into errors of pending calls.

use std::{fmt::Display, sync::Arc, time::Duration};

use async_nats::{Event, Message, ServerError, jetstream};
use bytes::Bytes;
use hopwise_protocol::Namespace;
use tokio::sync::{OnceCell, watch};

use super::connect_args::{self, ConnectArgs};
use crate::{Error, Result, background::run_in_background};

/// A reply that takes longer than this was lost in a server failure or a leader election.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct NatsConnection(Arc<ConnectionInner>);

struct ConnectionInner {
    client: async_nats::Client,
    jetstream: jetstream::Context,
    args: ConnectArgs,
    reconnect_count: watch::Receiver<u64>,
    /// The server's latest permissions violation.
    denial: watch::Receiver<String>,
    fatal_error: watch::Sender<Option<Error>>,
    /// The connection for large values. It holds `None` in that connection itself.
    transfer_connection: OnceCell<Option<NatsConnection>>,
}

impl NatsConnection {
    /// Connects once. A service that should wait for its server wraps this in [`retry_transient`].
    pub async fn connect(args: &ConnectArgs, program: &str) -> Result<Self> {
        Self::connect_with_error_sender(args, program, watch::Sender::new(None)).await
    }

    /// Opens another connection with the same options, whose I/O runs on the current runtime. It retries
    /// transient errors. Any other error, now or later, is reported by [`Self::wait_for_fatal_error`].
    pub async fn open_additional_connection(&self, name: &str) -> Result<Self> {
        let connect = || Self::connect_with_error_sender(&self.0.args, name, self.0.fatal_error.clone());
        super::retry_transient("connect", connect)
            .await
            .inspect_err(|error| self.report_fatal_error(error.clone()))
    }

    /// Runs `transfer` on a background thread, with a connection whose I/O runs there too. A large value
    /// then delays no message of this connection, and a busy caller's thread cannot make it time out.
    pub async fn run_transfer<T, F>(&self, transfer: impl FnOnce(Self) -> F + Send + 'static) -> T
    where
        T: Send + 'static,
        F: Future<Output = T> + Send,
    {
        let connection = self.clone();
        run_in_background(async move {
            let connect = || async {
                let ConnectionInner { args, fatal_error, .. } = &*connection.0;
                let opened =
                    Self::connect_with_error_sender(args, "hopwise-blobs", fatal_error.clone()).await?;
                let _ = opened.0.transfer_connection.set(None);
                Ok::<_, Error>(Some(opened))
            };
            // If the server allows no further connection, this one serves.
            let opened =
                connection.0.transfer_connection.get_or_try_init(connect).await.ok().cloned().flatten();
            transfer(opened.unwrap_or(connection)).await
        })
        .await
    }

    async fn connect_with_error_sender(
        args: &ConnectArgs,
        program: &str,
        fatal_error: watch::Sender<Option<Error>>,
    ) -> Result<Self> {
        let (reconnect_sender, reconnect_count) = watch::channel(0);
        let (denial_sender, denial) = watch::channel(String::new());
        let (fatal_error_sender, namespace) = (fatal_error.clone(), args.namespace.clone());
        let was_disconnected = std::sync::atomic::AtomicBool::new(false);
        let options = args.build_options().await?.name(program).request_timeout(Some(REQUEST_TIMEOUT));
        let options = options.event_callback(move |event| {
            use std::sync::atomic::Ordering::Relaxed;
            match event {
                Event::Disconnected => was_disconnected.store(true, Relaxed),
                Event::Connected if was_disconnected.swap(false, Relaxed) => {
                    reconnect_sender.send_modify(|count| *count += 1)
                }
                Event::ServerError(ServerError::Other(text)) if is_denial(&text) => {
                    tracing::error!("{}", Error::PermissionDenied(text.clone()));
                    if is_fatal_denial(&text, &namespace) {
                        fatal_error_sender.send_replace(Some(Error::PermissionDenied(text.clone())));
                    }
                    denial_sender.send_replace(text);
                }
                _ => {}
            }
            async {}
        });
        let client = options.connect(args.list_servers()).await.map_err(connect_args::classify_error)?;
        if !client.is_server_compatible(2, 10, 0) {
            return Err(Error::UnsupportedServer(client.server_info().version));
        }
        if !client.server_info().jetstream {
            return Err(Error::Rejected(
                "this nats-server has JetStream disabled; enable `jetstream` in its configuration".into(),
            ));
        }
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(REQUEST_TIMEOUT);
        Ok(Self(Arc::new(ConnectionInner {
            client,
            jetstream,
            args: args.clone(),
            reconnect_count,
            denial,
            fatal_error,
            transfer_connection: OnceCell::new(),
        })))
    }

    pub fn client(&self) -> &async_nats::Client {
        &self.0.client
    }

    pub fn jetstream(&self) -> &jetstream::Context {
        &self.0.jetstream
    }

    pub fn namespace(&self) -> &Namespace {
        &self.0.args.namespace
    }

    pub fn is_clustered(&self) -> bool {
        self.client().server_info().cluster.is_some()
    }

    /// Watches the reconnection count. After a reconnection, the server may have restarted and lost unsynced
    /// data.
    pub fn watch_reconnects(&self) -> watch::Receiver<u64> {
        let mut reconnects = self.0.reconnect_count.clone();
        reconnects.mark_unchanged();
        reconnects
    }

    /// Returns when a write or a subscription has failed permanently. A service must then exit: a restart
    /// recovers from the journal, whereas continuing would report ready and do no work.
    pub async fn wait_for_fatal_error(&self) -> Error {
        let mut errors = self.0.fatal_error.subscribe();
        let error = errors.wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
        error.expect("`self` keeps the sender alive")
    }

    pub(super) fn report_fatal_error(&self, error: Error) {
        self.0.fatal_error.send_replace(Some(error));
    }

    /// Sends a core NATS request. It fails immediately if permission for `subject` is denied.
    pub async fn send_request(&self, subject: String, payload: Bytes) -> Result<Message> {
        self.guard_call(&subject, self.client().request(subject.clone(), payload))
            .await?
            .map_err(Error::unavailable)
    }

    /// Awaits an `async_nats` call, and fails early on any permissions violation or on a reconnection.
    pub async fn call_api<T, E: Display>(&self, call: impl IntoFuture<Output = Result<T, E>>) -> Result<T> {
        self.guard_call("", call.into_future()).await?.map_err(Error::unavailable)
    }

    /// Fails `call` early where it would otherwise time out: the server reports a permissions violation for
    /// `subject` asynchronously, and a reply that is pending during a reconnection is lost.
    pub(super) async fn guard_call<T>(&self, subject: &str, call: impl Future<Output = T>) -> Result<T> {
        let mut denial = self.0.denial.clone();
        denial.mark_unchanged();
        let wait_for_denial = async {
            while denial.changed().await.is_ok() {
                let text = denial.borrow_and_update().clone();
                if text.to_lowercase().contains(&subject.to_lowercase()) || text.contains("ubscription") {
                    return Error::PermissionDenied(text);
                }
            }
            Error::unavailable("the connection is closed")
        };
        let mut reconnects = self.watch_reconnects();
        tokio::select! {
            biased;
            value = call => Ok(value),
            error = wait_for_denial => Err(error),
            _ = reconnects.changed() => Err(Error::unavailable("the connection was lost")),
        }
    }
}

fn is_denial(text: &str) -> bool {
    text.to_lowercase().contains("permissions violation")
}

/// Not fatal: a reply, whose subject the requester chooses; live text, which is optional; and a lease write,
/// which is retried while the orchestrator reports that it is not ready.
fn is_fatal_denial(text: &str, namespace: &Namespace) -> bool {
    let subject = text.split('"').nth(1).unwrap_or_default();
    let is_exempt =
        subject.starts_with(&format!("{namespace}.live.")) || subject == namespace.format_lease_subject();
    text.to_lowercase().contains("subscription") || (namespace.is_reserved(subject) && !is_exempt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_denial_that_loses_work_is_fatal() {
        for (operation, expected) in [
            (r#"Publish to "ns.journal.core""#, true),
            (r#"Publish to "$JS.API.CONSUMER.MSG.NEXT.ns_TASKS.web""#, true),
            (r#"Subscription to "_INBOX.worker.x.*" (sid "1")"#, true),
            (r#"Publish to "_INBOX.other.x""#, false),
            (r#"Publish to "ns.state.lease""#, false),
            (r#"Publish to "ns.live.web.run""#, false),
        ] {
            let text = format!("Permissions Violation for {operation}");
            assert_eq!(is_fatal_denial(&text, &"ns".parse().unwrap()), expected, "{text}");
        }
    }
}
