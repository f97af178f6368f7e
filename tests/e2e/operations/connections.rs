//! TLS, NKeys and credentials files, through all three programs.

use hopwise_tests::prelude::*;
use hopwise_tests::{NatsConfig, ProcessBuilder, paths};

/// Restarts the server with `config`. Asserts that a run succeeds with `variables` and a command fails
/// without them.
async fn assert_variables_are_required(
    environment: &TestEnvironment,
    config: String,
    variables: &[(&str, &str)],
) -> Result<()> {
    fn with_variables(program: ProcessBuilder, variables: &[(&str, &str)]) -> ProcessBuilder {
        variables.iter().fold(program, |program, (name, value)| program.env(name, value))
    }
    environment.nats.write_config(0, &NatsConfig { server_options: config, ..NatsConfig::default() })?;
    environment.nats.restart_servers().await?;
    with_variables(environment.prepare_orchestrator(), variables).start().await?;
    with_variables(environment.prepare_worker(), variables).start().await?;
    environment
        .write_file("echo.yaml", "name: echo\nsteps: { back: { tool: echo, with: { safe: true } } }")?;

    let result =
        with_variables(environment.prepare_cli(["run", "echo.yaml"]), variables).run_for_json().await?;
    assert_eq!(result["output"], json!({"safe": true}));
    assert_ne!(environment.prepare_cli(["runs"]).output().await?.exit_code, 0);
    Ok(())
}

/// Writes `user.nk` and `user.creds`, and returns the public keys and JWTs for the server.
async fn generate_keys(environment: &TestEnvironment) -> Result<Value> {
    let script = paths::get_workspace_root().join("tests/e2e/operations/generate_keys.py");
    environment
        .prepare_program(paths::get_venv_program("python")?)
        .args([script])
        .run_successfully()
        .await?
        .parse_json()
}

#[tokio::test]
async fn programs_connect_with_tls_client_certificates() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    let signing_options =
        "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, options) in [("ca", ""), ("server", signing_options), ("client", signing_options)] {
        let command = format!("{request} -subj /CN={name} -out {name}.pem -keyout {name}.key {options}");
        environment.prepare_program("openssl").args(command.split_whitespace()).run_successfully().await?;
    }
    let [ca, certificate, key] =
        ["ca.pem", "server.pem", "server.key"].map(|name| environment.working_directory().join(name));
    let config =
        format!("tls {{ verify: true, ca_file: {ca:?}, cert_file: {certificate:?}, key_file: {key:?} }}");
    let variables = [("NATS_CA", "ca.pem"), ("NATS_CERT", "client.pem"), ("NATS_KEY", "client.key")];
    assert_variables_are_required(&environment, config, &variables).await
}

#[tokio::test]
async fn programs_connect_with_an_nkey() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let config =
        format!("authorization {{ users: [{{ nkey: {} }}] }}", generate_keys(&environment).await?["user"]);
    assert_variables_are_required(&environment, config, &[("NATS_NKEY", "user.nk")]).await
}

#[tokio::test]
async fn programs_connect_with_a_credentials_file() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let keys = generate_keys(&environment).await?;
    let config = format!(
        "operator: {}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload: {}",
        keys["operator"], keys["system"], keys["accounts"]
    );
    assert_variables_are_required(&environment, config, &[("NATS_CREDS", "user.creds")]).await
}
