//! The servers, mocks, processes and working directory of one test.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use hopwise_client::{Client, ConnectArgs, NatsConnection};
use hopwise_protocol::SubjectToken;
use hopwise_protocol::wire::Submission;
use serde_json::{Value, json};

use crate::mock::Mocks;
use crate::model::{Agent, Model};
use crate::process::ProcessGroup;
use crate::tool::Tool;
use crate::{Build, NatsCluster, NatsConfig, Process, ProcessBuilder, RunHandle, paths, wait_until};

/// The model names in every worker configuration. All resolve to the mock model.
const MODEL_NAMES: [&str; 5] = ["default", "strong", "small", "cheap", "other"];

/// A failing test prints the stderr of only the most recent `hopwise` commands.
const MAX_PRINTED_COMMANDS: usize = 30;

const LEADER_METRIC_LINE: &str = "hopwise_orchestrator_active 1";

/// Dropping it kills its processes and removes its directory.
pub struct TestEnvironment {
    pub nats: NatsCluster,
    group: Arc<ProcessGroup>,
    login: Option<(String, String)>,
    client: Option<Client>,
    mocks: Mocks,
    working_directory: PathBuf,
    root_directory: tempfile::TempDir,
}

impl TestEnvironment {
    /// Starts one server and one orchestrator, but no worker.
    pub async fn start() -> Result<Self> {
        let environment = Self::start_without_orchestrator().await?;
        environment.start_orchestrator().await?;
        Ok(environment)
    }

    /// Starts one server and no Hopwise process.
    pub async fn start_without_orchestrator() -> Result<Self> {
        Self::start_with_nats_config(NatsConfig::default()).await
    }

    /// Creates only the working directory and the mocks, for tests of the local stack.
    pub async fn start_without_server() -> Result<Self> {
        Self::start_with_nats_config(NatsConfig { server_count: 0, ..NatsConfig::default() }).await
    }

    /// Starts the servers of `nats_config` and no Hopwise process.
    pub async fn start_with_nats_config(nats_config: NatsConfig) -> Result<Self> {
        let root_directory = paths::create_environment_directory()?;
        let working_directory = root_directory.path().join("home");
        std::fs::create_dir(&working_directory)?;
        let group = Arc::new(ProcessGroup::new(root_directory.path().join("logs"))?);
        let nats = NatsCluster::new(group.clone(), root_directory.path(), &nats_config).await?;
        let mocks = Mocks::start().await?;
        let mut environment = Self {
            nats,
            group,
            login: nats_config.login,
            client: None,
            mocks,
            working_directory,
            root_directory,
        };
        if nats_config.server_count > 0 {
            environment.client =
                Some(wait_until("a connection", async || environment.connect(None).await.map(Some)).await?);
        }
        Ok(environment)
    }

    /// Opens a connection with `login`, a user and password, or else with the default login.
    pub async fn connect(&self, login: Option<(&str, &str)>) -> Result<Client> {
        let mut args = ConnectArgs::new(self.nats.url(), "hopwise".parse()?);
        let login = login.map(|(user, password)| (user.into(), password.into()));
        (args.user, args.password) = login.or_else(|| self.login.clone()).unzip();
        Ok(Client::new(NatsConnection::connect(&args, "test").await?))
    }

    pub fn client(&self) -> &Client {
        self.client.as_ref().expect("`client` needs an environment with a server")
    }

    pub fn connection(&self) -> &NatsConnection {
        self.client().connection()
    }

    /// The working directory of every program.
    pub fn working_directory(&self) -> &Path {
        &self.working_directory
    }

    /// Writes the file `name` in the working directory, creating its parent directories.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.working_directory.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(&self.working_directory))?;
        std::fs::write(&path, contents)?;
        Ok(path)
    }
}

/// The mock model and tools.
impl TestEnvironment {
    /// Returns the mock for model requests whose system prompt contains `marker`. Of several markers, the
    /// earliest in the prompt matches, and then the longest. `""` matches every other request.
    pub fn mock_agent(&self, marker: &str) -> Agent {
        self.mocks.model.get_or_create_agent(marker)
    }

    pub fn model(&self) -> &Model {
        &self.mocks.model
    }

    /// Declares a tool for every worker started later. By default it is a non-idempotent HTTP tool that
    /// returns its arguments.
    pub fn mock_tool(&self, name: &str) -> Tool {
        self.mocks.tools.get_or_create_tool(name)
    }

    /// The address of the mock model and tool server.
    pub fn get_mock_address(&self) -> SocketAddr {
        self.mocks.address
    }

    /// The mock model's `base_url`. Requests to it are recorded with `caller`.
    pub fn get_model_url(&self, caller: &str) -> String {
        format!("http://{}/model/{caller}/v1", self.mocks.address)
    }

    /// Returns a worker configuration with the mock tools and `MODEL_NAMES`, without prices. Its JSON text
    /// is valid YAML.
    pub fn build_worker_config(&self, caller: &str) -> Value {
        let build_model_entry = |name| {
            (name, json!({"api": "openai-chat", "base_url": self.get_model_url(caller), "model": name}))
        };
        let tools = self.mocks.tools.build_config_entries(self.mocks.address, caller);
        json!({"models": Value::from_iter(MODEL_NAMES.map(build_model_entry)), "tools": tools})
    }
}

/// Programs.
impl TestEnvironment {
    pub fn prepare_orchestrator(&self) -> ProcessBuilder {
        self.prepare_service("orchestrator", Build::Current)
    }

    pub fn prepare_worker(&self) -> ProcessBuilder {
        self.prepare_service("worker", Build::Current)
    }

    /// Starts an orchestrator with default options and waits until it is ready.
    pub async fn start_orchestrator(&self) -> Result<Process> {
        self.prepare_orchestrator().start().await
    }

    /// Starts a worker with the default worker configuration and waits until it is ready.
    pub async fn start_worker(&self) -> Result<Process> {
        self.prepare_worker().start().await
    }

    /// `kind` is `orchestrator` or `worker`.
    pub fn prepare_service(&self, kind: &str, build: Build) -> ProcessBuilder {
        let builder = self.create_builder(kind, build.get_program(&format!("hopwise-{kind}")));
        let worker_config = (kind == "worker").then(|| self.build_worker_config(builder.name()));
        builder.into_service(worker_config)
    }

    pub fn prepare_cli(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> ProcessBuilder {
        self.prepare_cli_for_build(Build::Current).args(arguments)
    }

    pub fn prepare_cli_for_build(&self, build: Build) -> ProcessBuilder {
        self.create_builder("hopwise", build.get_program("hopwise"))
    }

    /// Prepares a program other than Hopwise's, such as `paths::get_venv_program("python")?`.
    pub fn prepare_program(&self, path: impl Into<PathBuf>) -> ProcessBuilder {
        self.create_builder("program", Ok(path.into()))
    }

    /// Returns a builder that runs in the working directory, with `NATS_URL` and the default login set.
    fn create_builder(&self, kind: &str, program: Result<PathBuf>) -> ProcessBuilder {
        let mut builder = ProcessBuilder::new(self.group.clone(), self.working_directory(), kind, program);
        if self.nats.server_count() > 0 {
            builder = builder.env("NATS_URL", self.nats.url());
        }
        match &self.login {
            Some((user, password)) => builder.with_login(user, password),
            None => builder,
        }
    }

    /// `name` is, for example, `orchestrator-1` or a call's `caller`.
    pub fn find_process(&self, name: &str) -> Result<Process> {
        let process = self.group.members().into_iter().find(|process| process.name() == name);
        process.with_context(|| format!("no process is named {name}"))
    }

    /// `kind` is a prefix of the process name, such as `orchestrator` or `worker`.
    pub fn list_running_processes(&self, kind: &str) -> Vec<Process> {
        let is_match = |process: &Process| process.name().starts_with(kind) && process.is_running();
        self.group.members().into_iter().filter(is_match).collect()
    }

    /// Returns the orchestrator that is ready and reports that it is the leader. No orchestrator may be
    /// suspended.
    pub async fn wait_for_leader(&self) -> Result<Process> {
        wait_until("a leader", async || {
            for orchestrator in self.list_running_processes("orchestrator") {
                if orchestrator.fetch_page("/metrics").await?.1.lines().any(|line| line == LEADER_METRIC_LINE)
                    && orchestrator.fetch_page("/readyz").await?.0 == 200
                {
                    return Ok(Some(orchestrator));
                }
            }
            Ok(None)
        })
        .await
    }

    /// Kills every worker, orchestrator and server with SIGKILL, then starts the servers, one orchestrator
    /// and one worker.
    pub async fn restart_all_processes(&self) -> Result<()> {
        for process in
            [self.list_running_processes("worker"), self.list_running_processes("orchestrator")].concat()
        {
            process.kill().await?;
        }
        self.nats.restart_servers().await?;
        self.start_orchestrator().await?;
        self.wait_for_leader().await?;
        self.start_worker().await.map(drop)
    }
}

/// Workflows and runs.
impl TestEnvironment {
    /// Runs `hopwise deploy` and returns the workflow's name. `yaml` may be indented.
    pub async fn deploy_workflow(&self, yaml: &str) -> Result<String> {
        let name = yaml.lines().find_map(|line| line.trim().strip_prefix("name:"));
        let name = name.context("the workflow needs a line with its `name:`")?.trim();
        self.prepare_cli(["deploy"])
            .args([self.write_file(&format!("{name}.yaml"), yaml)?])
            .run_successfully()
            .await?;
        Ok(name.into())
    }

    pub async fn deploy_and_submit(&self, yaml: &str, input: Value) -> Result<RunHandle> {
        self.submit_run(&self.deploy_workflow(yaml).await?, input).await
    }

    pub async fn submit_run(&self, workflow: &str, input: Value) -> Result<RunHandle> {
        self.submit_with_id(workflow, &SubjectToken::random(), input).await
    }

    /// Submits with the message id `id`, retrying until JetStream acknowledges it.
    pub async fn submit_with_id(&self, workflow: &str, id: &str, input: Value) -> Result<RunHandle> {
        let workflow = workflow.parse()?;
        let submission = Submission { input_json: input.to_string(), ..Submission::default() };
        let submit = async || Ok(Some(self.client().submit_run(&workflow, id, submission.clone()).await?));
        wait_until("the submission to be stored", submit).await?;
        Ok(self.get_run(id))
    }

    /// Publishes `payload` unchanged, as any NATS client can, with `id` as its `Nats-Msg-Id`.
    pub async fn publish_submission(
        &self,
        workflow: &str,
        id: Option<&str>,
        payload: impl Into<Bytes>,
    ) -> Result<()> {
        let (subject, payload) = (format!("hopwise.submit.{workflow}"), payload.into());
        let store = async || match id {
            Some(id) => self.connection().store_with_id(&subject, id, payload.clone()).await,
            None => self.connection().store_message(&subject, None, payload.clone()).await,
        };
        wait_until("the submission to be stored", async || Ok(Some(store().await?))).await.map(drop)
    }

    /// Returns a handle to the run with the message id `id`, which need not exist yet.
    pub fn get_run(&self, id: &str) -> RunHandle {
        RunHandle::new(self.client().clone(), SubjectToken::from_message_id(id))
    }
}

impl Drop for TestEnvironment {
    fn drop(&mut self) {
        self.group.kill_all();
        if std::env::var_os("HOPWISE_TEST_KEEP").is_some() {
            eprintln!("Logs and data are in {}", self.root_directory.path().display());
        } else {
            let (commands, services): (Vec<_>, Vec<_>) =
                self.group.members().into_iter().partition(|process| process.name().starts_with("hopwise-"));
            let last_commands = &commands[commands.len().saturating_sub(MAX_PRINTED_COMMANDS)..];
            services.iter().chain(last_commands).for_each(Process::print_stderr_tail);
        }
        let invalid_requests = self.mocks.model.list_invalid_requests();
        assert!(
            std::thread::panicking() || invalid_requests.is_empty(),
            "the mock model received requests that a provider would reject: {invalid_requests:#?}"
        );
    }
}
