// The runs, newest first.

import {
  getOffset,
  renderBadge,
  renderEmptyState,
  renderField,
  renderHeading,
  renderPagination,
  renderSelect,
  renderTable,
  renderTimestamp,
} from "../components/widgets.js";
import { cacheByVersion, getJson } from "../lib/api.js";
import { getFormFields, h } from "../lib/dom.js";
import { formatElapsed, formatNonzeroCount, formatUsd } from "../lib/format.js";
import { buildHref, buildRunHref } from "../lib/route.js";

const STATUSES = ["running", "waiting", "succeeded", "failed", "stopped", "cancelled", "rejected"];

/** @type {[minutes: string, label: string][]} */
const PERIODS = [
  ["", "Any time"],
  ["15", "Last 15 minutes"],
  ["60", "Last hour"],
  ["1440", "Last day"],
  ["10080", "Last week"],
];

/** @param {string} name @param {string} selectedValue @param {string[]} values */
function renderFilterSelect(name, selectedValue, values) {
  const options = [...new Set(["", ...values, selectedValue])];
  return renderSelect(
    name,
    selectedValue,
    options.map((value) => [value, value || "Any"]),
  );
}

/** @param {Route} route @param {string[]} workflowNames */
function renderFilters({ query }, workflowNames) {
  const applyFilters = (/** @type {Event} */ event) => {
    event.preventDefault();
    location.hash = buildHref("/runs", getFormFields(event.currentTarget));
  };
  return h(
    "form.filters",
    { "aria-label": "Filters", onchange: applyFilters, onsubmit: applyFilters },
    renderField("Workflow", renderFilterSelect("workflow", query.workflow ?? "", workflowNames)),
    renderField("Status", renderFilterSelect("status", query.status ?? "", STATUSES)),
    renderField("Started", renderSelect("minutes", query.minutes ?? "", PERIODS)),
    renderField("Batch", h("input", { name: "batch", value: query.batch ?? "", placeholder: "Any" })),
  );
}

function renderRunSearch() {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    location.hash = buildRunHref(getFormFields(event.target).run.trim());
  };
  const input = {
    name: "run",
    type: "search",
    required: true,
    pattern: "\\s*[\\w\\-]+\\s*",
    placeholder: "Open a run by its id",
  };
  return h("form", { onsubmit }, h("input", { ...input, "aria-label": input.placeholder }));
}

/** @param {RunSummary[]} runs */
function renderRunTable(runs) {
  return renderTable(
    [
      ["Run", (run) => h("a.id", { href: buildRunHref(run.id), title: run.id }, run.id)],
      ["Status", (run) => renderBadge(run.status)],
      ["Workflow", (run) => run.workflow],
      ["Batch", (run) => run.batch && h("a", { href: buildHref("/runs", { batch: run.batch }) }, run.batch)],
      ["Started", (run) => renderTimestamp(run.started), "number"],
      ["Time", (run) => formatElapsed(run, Date.now()), "number"],
      ["Tokens", (run) => formatNonzeroCount(run.tokens), "number"],
      ["Cost", (run) => formatUsd(run.cost_usd), "number"],
    ],
    runs,
    (run) => run.id,
  );
}

/**
 * @param {Route} route
 * @returns {Page<[{ runs: RunSummary[], more: boolean, page_size: number }, string[]]>}
 */
export function createRunsPage(route) {
  const { workflow, status, batch, minutes } = route.query;
  const getStartTime = () =>
    Number(minutes) > 0 ? Math.max(0, Math.round(Date.now() - Number(minutes) * 60_000)) : null;
  /** @type {(version: string) => Promise<string[]>} */
  const loadWorkflowNames = cacheByVersion(() => getJson("workflows"));
  const emptyState = Object.keys(route.query).length
    ? renderEmptyState("No run matches", h("a", { href: buildHref("/runs") }, "Clear the filters"))
    : renderEmptyState("No runs yet", ["Start one with ", h("code", null, "hopwise run FILE"), "."]);
  return {
    title: "Runs",
    load: () =>
      Promise.all([
        getJson("runs", { workflow, status, batch, since: getStartTime(), offset: getOffset(route) }),
        loadWorkflowNames(String(new Date().getMinutes())),
      ]),
    view: ([{ runs, more, page_size: size }, deployedWorkflows]) => [
      renderHeading("Runs", null, renderRunSearch()),
      renderFilters(route, [...deployedWorkflows, ...runs.map((run) => run.workflow)].sort()),
      h(
        "section.card",
        null,
        runs.length ? renderRunTable(runs) : emptyState,
        renderPagination(route, { rowCount: runs.length, pageSize: size, more }),
      ),
    ],
  };
}
