//! A service that NATS has denied a write or a subscription exits, and its replacement loses nothing.

use hopwise_tests::{NatsConfig, prelude::*};

/// Only the user `service` is restricted.
fn build_nats_config(permission: &str, denied_subject: &str) -> NatsConfig {
    let service = format!(
        "{{ user: service, password: secret, permissions {{ {permission} {{ deny: [\"{denied_subject}\"] }} }} }}"
    );
    let config = format!("authorization {{ users: [{{ user: admin, password: secret }}, {service}] }}");
    NatsConfig {
        server_options: config,
        login: Some(("admin".into(), "secret".into())),
        ..NatsConfig::default()
    }
}

#[tokio::test]
async fn a_denied_service_exits_and_its_replacement_finishes_the_run() -> Result<()> {
    for (kind, permission, subject) in [
        ("orchestrator", "publish", "hopwise.journal.core"),
        ("orchestrator", "publish", "hopwise.task.>"),
        ("orchestrator", "subscribe", "hopwise.query"),
        ("worker", "publish", "hopwise.journal.work.default"),
        ("worker", "publish", "$JS.API.CONSUMER.INFO.hopwise_TASKS.default"),
    ] {
        let unrestricted = build_nats_config(permission, "unused");
        let environment = TestEnvironment::start_with_nats_config(unrestricted.clone()).await?;
        let pay = environment.mock_tool("pay").set_default_reply(tool::reply_json(json!("receipt")));
        let get_user = |program| if program == kind { "service" } else { "admin" };
        environment.prepare_orchestrator().with_login(get_user("orchestrator"), "secret").start().await?;
        environment.prepare_worker().with_login(get_user("worker"), "secret").start().await?;
        let workflow = environment.deploy_workflow("name: pay\nsteps: { pay: { tool: pay } }").await?;

        environment.nats.reload_config(&build_nats_config(permission, subject)).await?;
        let run = environment.submit_run(&workflow, json!({})).await?;
        let denied = environment.find_process(&format!("{kind}-1"))?;
        assert!(!denied.wait_for_exit().await?.success(), "{subject}");
        assert_contains!(denied.read_stderr(), "permission denied", subject.trim_end_matches('>'));

        environment.nats.reload_config(&unrestricted).await?;
        let replacement =
            if kind == "worker" { environment.prepare_worker() } else { environment.prepare_orchestrator() };
        replacement.with_login("service", "secret").start().await?;
        assert_eq!(run.wait_for_output().await?, "receipt", "{subject}");
        assert_eq!(pay.call_count(), 1, "{subject}");
    }
    Ok(())
}
