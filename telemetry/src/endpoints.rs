//! `/healthz`, `/readyz` and `/metrics`, and the probe that a container runs against them.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::Service;
use crate::liveness::{Watchdog, spawn_dedicated_thread};

/// In seconds: from an instant tool call to a run that waits a day for an answer.
const DURATION_BUCKETS: &[f64] =
    &[0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0, 86400.0];

/// Histograms keep raw samples until upkeep, so without it an unscraped process would grow.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// The readiness that `/readyz` reports. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct ReadinessFlag(Arc<Mutex<Readiness>>);

#[derive(Debug, Default)]
struct Readiness {
    is_ready: bool,
    fault: Option<String>,
}

impl ReadinessFlag {
    pub fn set(&self, is_ready: bool) {
        self.0.lock().unwrap().is_ready = is_ready;
    }

    /// While a `fault` is set, `/readyz` fails with its text.
    pub fn set_fault(&self, fault: Option<String>) {
        self.0.lock().unwrap().fault = fault;
    }

    /// Returns `None` if the program is ready.
    fn get_failure(&self) -> Option<String> {
        let readiness = self.0.lock().unwrap();
        readiness.fault.clone().or_else(|| (!readiness.is_ready).then(|| "not ready".into()))
    }
}

/// Installs the metrics recorder and serves until the process exits, so the endpoints also respond during a drain.
/// They have their own thread, so user work does not delay them.
pub(crate) fn serve_endpoints(address: SocketAddr, service: Service) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; set --listen to an unused local address"))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;

    let metrics = PrometheusBuilder::new().set_buckets(DURATION_BUCKETS)?.install_recorder()?;
    let router = create_router(service, Watchdog::start(), metrics.clone());
    spawn_dedicated_thread("endpoints", async move {
        let listener = tokio::net::TcpListener::from_std(listener).expect("the runtime has an I/O driver");
        tokio::spawn(axum::serve(listener, router).into_future());
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            metrics.run_upkeep();
        }
    })?;
    tracing::info!(%address, "serving /healthz, /readyz and /metrics");
    Ok(address)
}

fn build_response(failure: Option<String>, success: &str) -> (StatusCode, String) {
    match failure {
        Some(failure) => (StatusCode::SERVICE_UNAVAILABLE, format!("{failure}\n")),
        None => (StatusCode::OK, format!("{success}\n")),
    }
}

fn describe_stall(watchdog: &Watchdog) -> Option<String> {
    let seconds = watchdog.get_stall_duration()?.as_secs();
    Some(format!("the main thread has been blocked for {seconds} s; restart the process"))
}

fn create_router(service: Service, watchdog: Watchdog, metrics: PrometheusHandle) -> Router {
    let health_watchdog = watchdog.clone();
    let get_health = async move || build_response(describe_stall(&health_watchdog), "alive");
    let get_readiness = async move || {
        let failure = service.shutdown.is_cancelled().then(|| "draining".into());
        build_response(failure.or(describe_stall(&watchdog)).or(service.ready.get_failure()), "ready")
    };
    let render_metrics =
        async move || ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render());
    Router::new()
        .route("/healthz", get(get_health))
        .route("/readyz", get(get_readiness))
        .route("/metrics", get(render_metrics))
}

/// Succeeds if the process that listens on `address` is ready.
pub(crate) fn probe_readiness(mut address: SocketAddr) -> Result<()> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    // An HTTP client would load the system's certificates and obey proxy variables, every few
    // seconds, for one line of plain text.
    let send_request = || -> std::io::Result<String> {
        let mut stream = TcpStream::connect_timeout(&address, PROBE_TIMEOUT)?;
        stream.set_read_timeout(Some(PROBE_TIMEOUT))?;
        stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
        let mut reply = String::new();
        stream.take(1024).read_to_string(&mut reply)?;
        Ok(reply)
    };
    let reply = send_request().with_context(|| {
        format!("no response from {address}; check that the process is running with --listen")
    })?;
    ensure!(
        reply.split(' ').nth(1) == Some("200"),
        "{address} responded with {:?}",
        reply.lines().last().unwrap_or_default()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CancellationToken;

    // Each probe blocks this test's only runtime thread.
    #[tokio::test]
    async fn endpoints_report_readiness_drain_and_metrics() -> Result<()> {
        let service = Service { ready: ReadinessFlag::default(), shutdown: CancellationToken::new() };
        let address = serve_endpoints("127.0.0.1:0".parse()?, service.clone())?;
        let get_probe_error = || probe_readiness(address).unwrap_err().to_string();

        assert!(get_probe_error().ends_with("\"not ready\""));
        service.ready.set(true);
        probe_readiness(address)?;
        service.ready.set_fault(Some("the disk is full".into()));
        assert!(get_probe_error().ends_with("\"the disk is full\""));
        service.shutdown.cancel();
        assert!(get_probe_error().ends_with("\"draining\""));

        metrics::histogram!("example_seconds", "queue" => "web").record(0.2);
        crate::traces::install_crypto_provider();
        let client = reqwest::Client::builder().no_proxy().build()?;
        assert!(client.get(format!("http://{address}/healthz")).send().await?.status().is_success());
        let body = client.get(format!("http://{address}/metrics")).send().await?.text().await?;
        assert!(body.contains("example_seconds_bucket{queue=\"web\",le=\"0.1\"} 0\n"), "{body}");
        assert!(body.contains("example_seconds_bucket{queue=\"web\",le=\"0.25\"} 1\n"), "{body}");
        Ok(())
    }
}
