// Queues and the workers that serve them.

import {
  renderCard,
  renderEmptyState,
  renderHeading,
  renderMeter,
  renderNotice,
  renderTable,
  renderTimestamp,
} from "../components/widgets.js";
import { getJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatElapsed, pluralize } from "../lib/format.js";

/** @param {string[]} names */
function renderChips(names) {
  return h(
    "div.chips",
    null,
    names.map((name) => h("span.chip", null, name)),
  );
}

/** @param {Queue[]} queues @param {FleetWorker[]} workers */
function renderQueueCard(queues, workers) {
  const getQueueWorkers = (/** @type {Queue} */ queue) =>
    workers.filter((worker) => !worker.draining && worker.queues.includes(queue.id));
  const unservedQueues = queues.filter((queue) => queue.backlog > 0 && !getQueueWorkers(queue).length);
  return [
    unservedQueues.map((queue) =>
      renderNotice(
        "waiting",
        h(
          "p",
          null,
          "No worker serves ",
          h("code", null, queue.id),
          `, which holds ${pluralize(queue.backlog, "task")}. Start a worker that lists it under `,
          h("code", null, "queues"),
          ".",
        ),
      ),
    ),
    renderCard(
      "Queues",
      null,
      queues.length
        ? renderTable(
            [
              ["Queue", (queue) => h("strong", null, queue.id)],
              ["Backlog", (queue) => formatCount(queue.backlog), "number"],
              ["Running", (queue) => formatCount(queue.running), "number"],
              ["Oldest task", (queue) => formatElapsed({ started: queue.oldest, ended: null }, Date.now()), "number"],
              ["Workers", (queue) => formatCount(getQueueWorkers(queue).length), "number"],
            ],
            queues,
            (queue) => queue.id,
          )
        : renderEmptyState("No queues", "A queue is made when a workflow that uses it is deployed."),
    ),
  ];
}

/** @param {FleetWorker[]} workers */
function renderCircuitCard(workers) {
  const circuits = workers.flatMap((worker) =>
    worker.open_circuits.map((circuit) => ({ ...circuit, workerId: worker.id })),
  );
  return (
    circuits.length > 0 && [
      renderNotice(
        "failed",
        h("p", null, "A model or tool is failing. Its tasks wait, or use a fallback, until a probe succeeds."),
      ),
      renderCard(
        "Open circuits",
        null,
        renderTable(
          [
            ["Circuit", (circuit) => h("strong", null, circuit.name)],
            ["Worker", (circuit) => circuit.workerId],
            ["Last error", (circuit) => circuit.error],
            ["Opened", (circuit) => renderTimestamp(circuit.opened), "number"],
            ["Last failure", (circuit) => renderTimestamp(circuit.last_failure), "number"],
          ],
          circuits,
          (circuit) => `${circuit.workerId} ${circuit.name}`,
        ),
      ),
    ]
  );
}

/** @param {FleetWorker[]} workers */
function renderWorkerCard(workers) {
  return renderCard(
    "Workers",
    null,
    workers.length
      ? renderTable(
          [
            [
              "Worker",
              (worker) => [
                h("strong", null, worker.id),
                " ",
                worker.draining && h("span.badge.waiting", null, "draining"),
                h("div.muted", null, worker.version),
              ],
            ],
            [
              "Slots in use",
              (worker) => [
                renderMeter(worker.running / worker.slots),
                h("div.muted", null, `${formatCount(worker.running)} of ${formatCount(worker.slots)}`),
              ],
            ],
            ["Queues", (worker) => renderChips(worker.queues)],
            ["Models", (worker) => renderChips(worker.models.map((model) => (model === "*" ? "any name" : model)))],
            ["Tools", (worker) => renderChips(worker.tools)],
            ["Started", (worker) => renderTimestamp(worker.started), "number"],
          ],
          workers,
          (worker) => worker.id,
        )
      : renderEmptyState("No worker answers", ["Start one with ", h("code", null, "hopwise-worker"), "."]),
  );
}

/** @returns {Page<{ queues: Queue[], workers: FleetWorker[] }>} */
export function createFleetPage() {
  return {
    title: "Queues and workers",
    load: () => getJson("fleet"),
    view: ({ queues, workers }) => [
      renderHeading("Queues and workers"),
      renderCircuitCard(workers),
      renderQueueCard(queues, workers),
      renderWorkerCard(workers),
    ],
  };
}
