"""Operator tasks on a deployment: inspection, custom tools, restart, restore and monitoring."""

import json
import shutil
import unittest
from urllib.parse import quote
from urllib.request import urlopen

from deployment import DEPLOY_DIRECTORY, Deployment, inspect_container, wait_until


class Operation(unittest.TestCase):
    def test_containers_are_healthy_confined_and_only_on_loopback(self):
        with Deployment() as deployment:
            deployment.start_services()
            for container in deployment.list_containers("orchestrator worker"):
                wait_until(
                    "health", lambda name=container: inspect_container(name)["State"]["Health"]["Status"] == "healthy"
                )
                self.assertEqual(inspect_container(container)["Config"]["User"], "65532:65532")
            published = [
                (port, binding["HostIp"])
                for container in deployment.list_containers("")
                for port, bindings in inspect_container(container)["NetworkSettings"]["Ports"].items()
                for binding in bindings or []
            ]
            self.assertEqual(published, [("4222/tcp", "127.0.0.1")])
            denied = deployment.run_cli("cancel", "any", role="worker", may_fail=True)
            self.assertIn(b"permission denied", denied.stderr)

    def test_open_runs_and_dead_letters_survive_down_and_a_restore(self):
        with Deployment() as deployment:
            deployment.start_services()
            deployment.run_cli("submit", "parked", "--id", "open")
            # The worker configuration does not define this workflow's tool.
            deployment.run_cli("submit", "count", "--id", "dead", "--input", '{"text": "one two three"}')
            (question,) = wait_until("a question", lambda: deployment.run_cli("questions"))
            (dead_letter,) = wait_until("a dead letter", lambda: deployment.run_cli("dlq", "list"))

            def assert_question_and_dead_letter_persist():
                deployment.start_services()
                self.assertEqual(deployment.run_cli("questions"), [question])
                self.assertEqual(deployment.run_cli("dlq", "list"), [dead_letter])

            deployment.run_compose("down")
            assert_question_and_dead_letter_persist()

            deployment.run_compose("stop")
            deployment.run_compose("run --rm -T store -cz . > backup.tgz")
            deployment.run_compose("down --volumes")
            deployment.run_compose("run --rm -T store -xz < backup.tgz")
            shutil.copy(DEPLOY_DIRECTORY / "worker.yaml", deployment.directory)
            deployment.run_shell("cat worker-with-tools/worker.yaml >> worker.yaml")
            assert_question_and_dead_letter_persist()

            deployment.run_cli("answer", question["id"], "--approve", role="approver")
            self.assertEqual(deployment.run_cli("result", "open", "--wait")["output"], {"allowed": True})
            deployment.run_cli("dlq", "replay", dead_letter["id"])
            replayed = wait_until("the replay", lambda: deployment.run_cli("result", "dead"))
            self.assertEqual(replayed["output"], {"words": 3})

    def test_prometheus_scrapes_every_container_and_its_alert_rules_pass_their_tests(self):
        with Deployment() as deployment:
            deployment.env["COMPOSE_PROFILES"] = "monitoring"
            deployment.start_services(workers=2)
            deployment.submit_orders(["order-1", "order-2"]).result()

            def query_prometheus(query):
                port = deployment.env["PROMETHEUS_PORT"]
                with urlopen(f"http://127.0.0.1:{port}/api/v1/query?query={quote(query)}") as response:
                    return [float(series["value"][1]) for series in json.load(response)["data"]["result"]]

            for query, expected in {
                "sum(up)": 3,
                "sum(hopwise_orchestrator_active)": 1,
                'sum(hopwise_runs_total{workflow="order",status="succeeded"})': 2,
                'sum(hopwise_tokens_total{direction="input"})': 2 * 3 * 300,
                "sum(hopwise_task_duration_seconds_count)": 4,
            }.items():
                wait_until(query, lambda query=query, expected=expected: query_prometheus(query) == [expected], 90)

            promtool = (
                f"run --rm -T --volume {deployment.directory}/tests:/etc/tests --volume /tmp --entrypoint promtool"
            )
            self.assertIn("SUCCESS", deployment.run_compose(f"{promtool} prometheus test rules /etc/tests/alerts.yaml"))

    def test_the_changelog_steps_migrate_open_runs_into_the_new_accounts(self):
        with Deployment() as deployment:
            # As in 0.1.0, every user is in the global account.
            logins = [deployment.read_login(role) for role in ("orchestrator", "operator", "worker")]
            users = [{"user": login["NATS_USER"], "password": login["NATS_PASSWORD"]} for login in logins]
            (deployment.directory / "secrets/users.conf").write_text(f"authorization {json.dumps({'users': users})}\n")
            deployment.start_services()
            deployment.run_cli("submit", "parked", "--id", "open")
            (question,) = wait_until("a question", lambda: deployment.run_cli("questions"))

            deployment.run_compose("stop worker orchestrator")
            deployment.run_cli("streams", "export", "exported")
            deployment.run_shell("./credentials --streams-exported")
            deployment.run_compose("down --volumes")
            deployment.run_compose("up -d nats")
            wait_until("the import", lambda: deployment.run_cli("streams", "import", "exported"))
            deployment.start_services()

            deployment.run_cli("answer", question["id"], "--approve", role="approver")
            self.assertEqual(deployment.run_cli("result", "open", "--wait")["output"], {"allowed": True})
