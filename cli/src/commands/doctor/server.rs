//! Checks of the NATS server: its version, fsync setting, replication, storage and writes.

use std::time::Duration;

use anyhow::{Context, Result};
use hopwise_client::{Error, NatsConnection};
use hopwise_http::http;
use hopwise_protocol::StreamKind;
use indicatif::HumanBytes;
use serde_json::Value;

use super::findings::{Findings, Health};
use crate::{
    session::Session,
    terminal::format::{format_count, format_list},
};

/// The fraction of a storage limit above which a warning is reported.
const STORAGE_WARNING_THRESHOLD: f64 = 0.8;

const MONITOR_TIMEOUT: Duration = Duration::from_secs(5);

pub fn check_version(findings: &mut Findings, connection: &NatsConnection) {
    let version = format!("nats-server {}", connection.client().server_info().version);
    let is_at_least = |minor, patch| connection.client().is_server_compatible(2, minor, patch);
    match connection.is_clustered() {
        true if !is_at_least(14, 1) => findings.add_finding(
            "server",
            Health::Warning,
            format!("{version}; a cluster should have 2.14.1 or later"),
        ),
        false if !is_at_least(10, 27) => {
            findings.add_finding("server", Health::Warning, format!("{version}; upgrade to 2.10.27 or later"))
        }
        _ => findings.add_finding("server", Health::Ok, version),
    }
}

pub async fn check_fsync(findings: &mut Findings, session: &Session, monitors: &[String]) {
    if session.stack.is_some() {
        return findings.add_finding(
            "fsync",
            Health::Ok,
            "the local stack always sets `sync_interval: always`",
        );
    }
    let connected_server_id = session.client.connection().client().server_info().server_id;
    let mut has_connected_monitor = false;
    for monitor in monitors {
        let varz = match fetch_varz(monitor).await {
            Ok(varz) => varz,
            Err(error) => {
                findings.add_finding(
                    "fsync",
                    Health::Problem,
                    format!("cannot read a --monitor port: {error:#}"),
                );
                continue;
            }
        };
        has_connected_monitor |= varz["server_id"] == connected_server_id;
        let name = varz["server_name"].as_str().unwrap_or_default();
        let (used, limit) =
            (&varz["jetstream"]["stats"]["storage"], &varz["jetstream"]["config"]["max_storage"]);
        if let Some(problem) = check_storage_usage(
            &format!("server {name}"),
            used.as_u64().unwrap_or(0),
            limit.as_i64().unwrap_or(0),
        ) {
            findings.add_finding("storage", Health::Warning, problem);
        }
        match varz["jetstream"]["config"]["sync_always"].as_bool() {
            Some(true) => {
                findings.add_finding("fsync", Health::Ok, format!("server {name} syncs each write"))
            }
            _ => findings.add_finding(
                "fsync",
                Health::Problem,
                format!(
                    "server {name} acknowledges writes before it syncs them, so a power cut can lose runs; \
                 set `sync_interval: always` in its `jetstream` block"
                ),
            ),
        }
    }
    if !has_connected_monitor {
        findings.add_finding(
            "fsync",
            Health::Unknown,
            "the connected server does not tell clients; give its monitoring \
            port with --monitor URL, or look for `sync_interval: always` in its `jetstream` block",
        );
    }
}

pub async fn check_streams(findings: &mut Findings, connection: &NatsConnection) -> Result<()> {
    hopwise_orchestrator::check_integrity(connection).await?;
    let expected_replicas = if connection.is_clustered() { 3 } else { 1 };
    let (mut replica_warnings, mut storage_warnings, mut total_bytes) = (Vec::new(), Vec::new(), 0);
    for kind in StreamKind::ALL {
        let name = connection.namespace().format_stream_name(kind);
        let info = connection
            .get_stream_info(kind)
            .await
            .with_context(|| format!("cannot read {name}, which hopwise-orchestrator creates"))?;
        let followers = info.cluster.iter().flat_map(|cluster| &cluster.replicas);
        let lagging_peers =
            format_list(followers.filter(|peer| peer.offline || !peer.current).map(|peer| &peer.name));
        if info.config.num_replicas < expected_replicas {
            replica_warnings.push(format!(
                "{name} has {}; a cluster should keep {expected_replicas}",
                format_count(info.config.num_replicas, "replica")
            ));
        } else if !lagging_peers.is_empty() {
            replica_warnings.push(format!("{name} is behind or offline on {lagging_peers}"));
        }
        storage_warnings.extend(check_storage_usage(&name, info.state.bytes, info.config.max_bytes));
        total_bytes += info.state.bytes;
    }
    let account = connection.call_api(connection.jetstream().query_account()).await?;
    storage_warnings.extend(check_storage_usage(
        "the account",
        account.storage,
        account.limits.max_storage.unwrap_or(0),
    ));
    let replicas_message = if expected_replicas == 1 {
        "one server, so back up its disk".into()
    } else {
        format!("{expected_replicas} of every stream")
    };
    findings.add_problems("replicas", Health::Warning, replica_warnings, replicas_message);
    findings.add_problems(
        "storage",
        Health::Warning,
        storage_warnings,
        format!("{} in this namespace", HumanBytes(total_bytes)),
    );
    Ok(())
}

pub async fn check_writes(findings: &mut Findings, connection: &NatsConnection) {
    let (status, message) = match hopwise_orchestrator::check_writes(connection).await {
        Ok(()) => (Health::Ok, "the server stored a test message".into()),
        Err(error @ Error::PermissionDenied(_)) => (Health::Unknown, error.to_string()),
        Err(error) => (Health::Problem, error.to_string()),
    };
    findings.add_finding("writes", status, message);
}

/// Adds no finding without a leader, which another check reports.
pub async fn check_storage_limit(findings: &mut Findings, connection: &NatsConnection) {
    let Ok(usage) = hopwise_orchestrator::fetch_storage_usage(connection).await else { return };
    let status = match usage.limit_bytes {
        None => Health::Warning,
        Some(_) if usage.has_capacity() => Health::Ok,
        Some(_) => Health::Problem,
    };
    findings.add_finding("storage_limit", status, usage.to_string());
}

fn check_storage_usage(name: &str, used_bytes: u64, limit_bytes: i64) -> Option<String> {
    (limit_bytes > 0 && used_bytes as f64 > STORAGE_WARNING_THRESHOLD * limit_bytes as f64).then(|| {
        format!(
            "{name} holds {} of the {} allowed",
            HumanBytes(used_bytes),
            HumanBytes(limit_bytes.unsigned_abs())
        )
    })
}

async fn fetch_varz(monitor: &str) -> Result<Value> {
    let url = format!("{}/varz", monitor.trim_end_matches('/').trim_end_matches("/varz"));
    let url = http::parse_url(&url).map_err(anyhow::Error::msg)?;
    let request = async {
        http::get_client().get(url).timeout(MONITOR_TIMEOUT).send().await?.error_for_status()?.json().await
    };
    request.await.map_err(|error| anyhow::Error::msg(http::describe_root_cause(error)))
}
