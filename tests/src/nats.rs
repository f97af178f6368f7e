//! One real `nats-server`, or a cluster of them, on loopback.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use crate::process::ProcessGroup;
use crate::proxy::format_nats_url;
use crate::{Port, Process, Proxy, paths, wait_until_true};

/// The configuration of a test environment's NATS servers.
#[derive(Clone)]
pub struct NatsConfig {
    pub server_count: usize,
    /// Appended to each server's configuration file, for example an `authorization` block.
    pub server_options: String,
    /// Appended to each server's `jetstream` block.
    pub jetstream_options: String,
    /// The default user and password of the test's client and of every program.
    pub login: Option<(String, String)>,
    /// An archive from [`NatsCluster::archive_store`], extracted before a single server starts.
    pub store_archive: Option<PathBuf>,
}

impl Default for NatsConfig {
    fn default() -> Self {
        Self {
            server_count: 1,
            server_options: String::new(),
            jetstream_options: String::new(),
            login: None,
            store_archive: None,
        }
    }
}

impl NatsConfig {
    pub fn for_cluster() -> Self {
        Self { server_count: 3, ..Self::default() }
    }

    /// Puts every client in one account with a storage limit of `bytes`; -1 is unlimited.
    pub fn with_storage_limit(self, bytes: i64) -> Self {
        let account = format!("jetstream: {{ max_file: {bytes}, max_mem: -1 }}, users: [{{ user: app }}]");
        Self { server_options: format!("accounts {{ APP: {{ {account} }} }}\nno_auth_user: app"), ..self }
    }
}

pub struct NatsCluster {
    group: Arc<ProcessGroup>,
    servers: Vec<Server>,
    /// One proxy for each directed route: `(source_index, target_index, proxy)`.
    routes: Vec<(usize, usize, Proxy)>,
    /// Advertised as every server's route address, so that no route bypasses the proxies.
    unused_port: Port,
}

struct Server {
    directory: PathBuf,
    client_port: Port,
    route_port: Port,
    process: Mutex<Option<Process>>,
}

impl NatsCluster {
    pub(crate) async fn new(
        group: Arc<ProcessGroup>,
        directory: &Path,
        nats_config: &NatsConfig,
    ) -> Result<Self> {
        let mut nats = Self { group, servers: Vec::new(), routes: Vec::new(), unused_port: Port::reserve()? };
        for index in 0..nats_config.server_count {
            let (client_port, route_port) = (Port::reserve()?, Port::reserve()?);
            let directory = directory.join(format!("nats{index}"));
            nats.servers.push(Server { directory, client_port, route_port, process: Mutex::default() });
        }
        for source_index in 0..nats_config.server_count {
            for target_index in
                (0..nats_config.server_count).filter(|target_index| *target_index != source_index)
            {
                nats.routes.push((
                    source_index,
                    target_index,
                    Proxy::start([nats.servers[target_index].route_port.address]).await?,
                ));
            }
            nats.write_config(source_index, nats_config)?;
            if let Some(archive) = &nats_config.store_archive {
                nats.run_tar(source_index, &["--extract"], archive)?;
            }
            nats.start_server(source_index).await?;
        }
        Ok(nats)
    }

    /// Writes the configuration file of server `index`, which applies at its next start.
    pub fn write_config(&self, index: usize, nats_config: &NatsConfig) -> Result<()> {
        let server = &self.servers[index];
        let mut config = format!(
            "server_name: nats{index}\nlisten: {}\njetstream {{\nstore_dir: {:?}\nsync_interval: always\n{}\n}}\n{}\n",
            server.client_port.address,
            server.directory,
            nats_config.jetstream_options,
            nats_config.server_options
        );
        if self.servers.len() > 1 {
            let outgoing_routes = self.routes.iter().filter(|(source_index, ..)| *source_index == index);
            let routes: Vec<String> = outgoing_routes.map(|(.., proxy)| proxy.url()).collect();
            config += &format!(
                "cluster {{\nname: test\nlisten: {}\nadvertise: \"{}\"\nno_advertise: true\nroutes: {routes:?}\n}}\n",
                server.route_port.address, self.unused_port.address
            );
        }
        std::fs::create_dir_all(&server.directory)?;
        Ok(std::fs::write(server.directory.join("nats.conf"), config)?)
    }

    pub fn server_count(&self) -> usize {
        self.servers.len()
    }

    /// The value for `NATS_URL`, with every server.
    pub fn url(&self) -> String {
        format_nats_url(self.addresses())
    }

    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.servers.iter().map(|server| server.client_port.address)
    }

    /// Starts a proxy to every server, for [`crate::ProcessBuilder::with_proxy`].
    pub async fn start_proxy(&self) -> Result<Proxy> {
        Proxy::start(self.addresses()).await
    }

    /// Returns the most recent process of server `index`.
    pub fn get_server(&self, index: usize) -> Process {
        self.servers[index].process.lock().unwrap().clone().expect("every server was started")
    }

    /// Starts server `index`, which must not be running, with its existing ports and store.
    pub async fn start_server(&self, index: usize) -> Result<()> {
        let server = &self.servers[index];
        let mut command = Command::new(paths::get_nats_server()?);
        command.arg("--config").arg(server.directory.join("nats.conf")).stdin(Stdio::null());
        let process =
            self.group.spawn(self.group.allocate_name(&format!("nats{index}")), &mut command, None)?;
        *server.process.lock().unwrap() = Some(process.clone());
        let is_ready_or_exited =
            async || Ok(!process.is_running() || process.read_stderr().contains("Server is ready"));
        wait_until_true("nats-server to start", is_ready_or_exited).await?;
        ensure!(process.is_running(), "nats-server did not start:\n{}", process.read_stderr());
        Ok(())
    }

    /// Kills every server with SIGKILL, then starts each again.
    pub async fn restart_servers(&self) -> Result<()> {
        for index in 0..self.server_count() {
            self.get_server(index).kill().await?;
        }
        for index in 0..self.server_count() {
            self.start_server(index).await?;
        }
        Ok(())
    }

    /// The routes between server `index` and the others. Disconnect or stall them all for a partition.
    pub fn list_routes(&self, index: usize) -> impl Iterator<Item = &Proxy> {
        self.routes
            .iter()
            .filter(move |(source_index, target_index, _)| [*source_index, *target_index].contains(&index))
            .map(|(.., proxy)| proxy)
    }

    /// Applies `nats_config` to every running server with SIGHUP.
    pub async fn reload_config(&self, nats_config: &NatsConfig) -> Result<()> {
        for index in 0..self.server_count() {
            let server = self.get_server(index);
            let count_reloads = || server.read_stderr().matches("Reloaded server configuration").count();
            let initial_count = count_reloads();
            self.write_config(index, nats_config)?;
            server.send_signal(Signal::HUP)?;
            wait_until_true("nats-server to reload", async || Ok(count_reloads() > initial_count)).await?;
        }
        Ok(())
    }

    /// Stops server `index` cleanly and writes its JetStream store to `archive`, a `.tar.gz`.
    pub async fn archive_store(&self, index: usize, archive: &Path) -> Result<()> {
        self.get_server(index).terminate()?;
        self.get_server(index).wait_for_exit().await?;
        self.run_tar(index, &["--create", "--numeric-owner"], archive)
    }

    fn run_tar(&self, index: usize, options: &[&str], archive: &Path) -> Result<()> {
        let mut command = Command::new("tar");
        command.args(options).args(["--gzip", "--file"]).arg(archive);
        command.arg("--directory").arg(&self.servers[index].directory).arg("jetstream");
        let output = command.output().context("cannot start tar")?;
        ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// Returns the file that holds the latest messages of `stream` on server `index`.
    pub fn find_newest_stream_file(&self, index: usize, stream: &str) -> Result<PathBuf> {
        let accounts = std::fs::read_dir(self.servers[index].directory.join("jetstream"))?;
        let message_directories =
            accounts.flatten().map(|account| account.path().join("streams").join(stream).join("msgs"));
        let files =
            message_directories.flat_map(std::fs::read_dir).flatten().flatten().map(|file| file.path());
        let parse_block_number =
            |path: &Path| path.file_name()?.to_str()?.strip_suffix(".blk")?.parse::<u64>().ok();
        let newest = files.filter_map(|path| Some((parse_block_number(&path)?, path))).max();
        Ok(newest.context("the stream has no file")?.1)
    }

    /// Simulates power loss on the stopped server `index`: keeps only `fraction` of the newest file of
    /// `stream`.
    pub fn truncate_stream_file(&self, index: usize, stream: &str, fraction: f64) -> Result<()> {
        let file = std::fs::File::options().write(true).open(self.find_newest_stream_file(index, stream)?)?;
        Ok(file.set_len((file.metadata()?.len() as f64 * fraction) as u64)?)
    }
}
