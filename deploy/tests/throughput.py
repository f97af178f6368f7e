"""A measurement, not a test: `deploy/test --pattern throughput.py` compares eight worker containers with one."""

import time
import unittest

from deployment import Deployment, wait_until


def measure_runs_per_second(workers: int) -> float:
    """Uses a model with a latency of two seconds, and the same number of runs per worker."""
    with Deployment() as deployment:
        deployment.start_services(workers)
        wait_until("the workers", lambda: len(deployment.run_cli("workers")) == workers)
        start_time = time.monotonic()
        rows = deployment.submit_orders([f"order-{index}" for index in range(128 * workers)]).result()
        assert all(row["result"].get("output") == row["input"] for row in rows)
        return len(rows) / (time.monotonic() - start_time)


class Throughput(unittest.TestCase):
    def test_eight_workers_finish_seven_times_the_work_of_one(self) -> None:
        single_worker_rate, eight_worker_rate = measure_runs_per_second(1), measure_runs_per_second(8)
        ratio = eight_worker_rate / single_worker_rate
        print(f"one worker: {single_worker_rate:.2f} runs/s; eight: {eight_worker_rate:.2f} runs/s; ratio {ratio:.2f}")
        self.assertGreaterEqual(ratio, 7)
