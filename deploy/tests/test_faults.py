"""Runs finish, and a non-idempotent tool runs once, while containers are started and killed."""

import sys
import unittest
from collections import Counter

from deployment import Deployment, inspect_container, run_command, wait_until


def create_order_ids(count):
    return [f"order-{index}" for index in range(count)]


class Faults(unittest.TestCase):
    def assert_each_charged_once(self, deployment, orders, rows):
        outputs = {row["input"]["order"]: row["result"].get("output") for row in rows}
        self.assertEqual(outputs, {order: {"order": order} for order in orders})
        self.assertEqual(deployment.count_charges(), Counter(orders))
        self.assertEqual(deployment.run_cli("dlq", "list"), [])

    def test_scaling_with_a_killed_and_a_disconnected_worker(self):
        orders = create_order_ids(2000)
        with Deployment() as deployment:
            deployment.start_services(workers=1)
            batch_future = deployment.submit_orders(orders)
            deployment.wait_for_charges(1)
            deployment.scale_workers(8)
            killed, disconnected = deployment.list_containers("worker")[-2:]
            deployment.wait_for_charges(300)
            run_command("docker", "kill", killed)
            deployment.wait_for_charges(600)
            run_command("docker", "network", "disconnect", deployment.network, disconnected)
            deployment.wait_for_charges(1200)
            run_command("docker", "network", "connect", deployment.network, disconnected)
            deployment.wait_for_charges(1700)
            deployment.scale_workers(2)
            rows = batch_future.result()

            # An interrupted charge becomes a dead letter, which an operator resolves from the tool's ledger.
            order_by_run = {row["result"]["run"]: row["input"]["order"] for row in rows}
            dead_letters = deployment.run_cli("dlq", "list")
            print(f"{len(dead_letters)} charges had an unknown outcome ... ", end="", file=sys.stderr)
            self.assertLessEqual(len(dead_letters), 16, "only the slots of the two workers can be affected")
            for dead_letter in dead_letters:
                self.assertEqual(dead_letter["reason"], "outcome_unknown")
                if (order := order_by_run[dead_letter["run"]]) in deployment.count_charges():
                    deployment.run_cli("dlq", "resolve", dead_letter["id"], "--value", f'{{"order": "{order}"}}')
                else:
                    deployment.run_cli("dlq", "replay", dead_letter["id"])
                wait_until("the run to succeed", lambda run_id=dead_letter["run"]: deployment.run_cli("result", run_id))
            self.assert_each_charged_once(deployment, orders, deployment.submit_orders(orders).result())

    def test_scaling_down_repeats_nothing(self):
        orders = create_order_ids(500)
        with Deployment() as deployment:
            deployment.start_services(workers=8)
            workers = deployment.list_containers("worker")[1:]
            exits = {worker: deployment.executor.submit(run_command, "docker", "wait", worker) for worker in workers}
            batch_future = deployment.submit_orders(orders)
            deployment.wait_for_charges(1)
            deployment.scale_workers(2)
            self.assertFalse(batch_future.done(), "the workers must stop while there is work")
            rows = batch_future.result()

            self.assert_each_charged_once(deployment, orders, rows)
            self.assertEqual({row["result"]["usage"]["model_calls"] for row in rows}, {3})
            removed = set(workers) - set(deployment.list_containers("worker"))
            self.assertEqual({exits[worker].result().strip() for worker in removed}, {"0"})

    def test_a_cluster_survives_the_loss_of_a_server_and_of_each_orchestrator(self):
        orders = create_order_ids(200)
        with Deployment("compose.cluster.yaml") as deployment:
            deployment.start_services(workers=4)
            first, second = deployment.list_containers("orchestrator")
            batch_future = deployment.submit_orders(orders)
            deployment.wait_for_charges(20)
            run_command("docker", "kill", first, *deployment.list_containers("nats-2"))
            deployment.wait_for_charges(100)
            run_command("docker", "start", first)
            wait_until("a healthy standby", lambda: inspect_container(first)["State"]["Health"]["Status"] == "healthy")
            run_command("docker", "kill", second)
            # All orders may have completed already, so wait for the failover explicitly.
            wait_until("the standby to become leader", lambda: deployment.run_cli("runs") is not None)

            self.assert_each_charged_once(deployment, orders, batch_future.result())
