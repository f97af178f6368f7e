// The page of one step: its transcript, children and dispatches.

import { renderUsageStats } from "../components/cost.js";
import { renderTimeline } from "../components/timeline.js";
import { createLiveTextStream, renderTranscript } from "../components/transcript.js";
import { renderValue } from "../components/value.js";
import {
  getOffset,
  renderBadge,
  renderCard,
  renderHeading,
  renderNotice,
  renderPagination,
  renderProgressBar,
  renderStat,
  renderTable,
  renderTimestamp,
} from "../components/widgets.js";
import { cacheByVersion, getJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { countChildren, describeStep, formatCount, formatElapsed, pluralize } from "../lib/format.js";
import { buildHref, buildRunHref } from "../lib/route.js";

/** @typedef {{ run: RunSummary, step: Step, page_size: number, now: number }} StepReply */

/** @param {StepReply} reply */
function renderStepHeading({ run, step }) {
  const { task } = step;
  const metadata = [
    ["run ", h("a", { href: buildRunHref(run.id) }, run.id)],
    describeStep(step),
    task?.model && `model ${task.model}`,
    task && `queue ${task.queue}`,
    step.needs.length > 0 && `after ${step.needs.join(", ")}`,
    step.note,
  ];
  return renderHeading(
    [h("span", null, step.path), renderBadge(step.state)],
    metadata.map((item) => item && h("span", null, item)),
  );
}

/** Ranks failed children first, then unfinished ones, then the others. @param {Step} child */
function getSortRank(child) {
  if (child.error) return 0;
  return child.ended === null ? 1 : 2;
}

/** With no offset, the orchestrator selects failed and unfinished children first. @param {Route} route @param {StepReply} reply */
function renderChildren(route, { run, step, page_size: size, now }) {
  const total = countChildren(step);
  if (!total) return null;
  // An item has no row until it starts.
  const startedCount = total - (new Map(step.counts).get("pending") ?? 0);
  const isIndexOrder = "offset" in route.query;
  const displayedChildren =
    isIndexOrder || total <= size ? step.children : step.children.toSorted((a, b) => getSortRank(a) - getSortRank(b));
  /** @param {string} name @param {number | null} offset @param {boolean} isCurrent */
  const renderOrderLink = (name, offset, isCurrent) =>
    h("a", { href: buildHref(route.path, { path: step.path, offset }), "aria-current": isCurrent && "true" }, name);
  const orderSwitch =
    total > size &&
    h(
      "nav.switch",
      { "aria-label": "Order" },
      renderOrderLink("Failed and unfinished first", null, !isIndexOrder),
      renderOrderLink("All in order", 0, isIndexOrder),
    );
  const counts = step.counts
    .filter(([, childCount]) => childCount)
    .map(([state, childCount]) => h("span.legend", { class: state }, `${formatCount(childCount)} ${state}`));
  return renderCard(
    step.kind === "for_each" ? "Items" : "Parts",
    orderSwitch,
    h("div.tally", null, renderProgressBar(step), h("p", null, counts)),
    renderTimeline(
      run.id,
      displayedChildren.map((child) => ({ step: child, level: 0 })),
      step,
      now,
    ),
    isIndexOrder &&
      renderPagination(route, {
        rowCount: displayedChildren.length,
        pageSize: size,
        total: Math.max(startedCount, getOffset(route) + displayedChildren.length),
      }),
  );
}

/** @param {Task} task @param {number} now */
function renderDispatches(task, now) {
  return renderCard(
    "Dispatches",
    null,
    renderTable(
      [
        ["Message", (dispatch) => h("span.id", { title: dispatch.message_id }, dispatch.message_id)],
        ["Worker", (dispatch) => dispatch.worker],
        ["Outcome", (dispatch) => [dispatch.end, dispatch.error && h("div.row-error", null, dispatch.error)]],
        ["Attempt", (dispatch) => formatCount(dispatch.attempt), "number"],
        ["Sent", (dispatch) => renderTimestamp(dispatch.sent), "number"],
        [
          "Queued",
          ({ sent, started }) => started !== null && formatElapsed({ started: sent, ended: started }, now),
          "number",
        ],
        ["Worked", (dispatch) => formatElapsed(dispatch, now), "number"],
      ],
      task.dispatches,
      (dispatch) => dispatch.number,
    ),
  );
}

/** @param {Route} route @param {string} run @returns {Page<[StepReply, InputAndOutput, Entry[]]>} */
export function createStepPage(route, run) {
  const { path, offset } = route.query;
  const live = createLiveTextStream(route, run);
  /** @type {Task | null} */
  let task = null;
  /** @type {(version: string) => Promise<InputAndOutput>} */
  const loadValues = cacheByVersion(() => getJson(`runs/${run}/values`, { path }));
  /** @type {(version: string) => Promise<Entry[]>} */
  const loadEntries = cacheByVersion(async () =>
    task?.model && task.logged ? getJson(`transcripts/${task.queue}/${task.id}`) : [],
  );
  return {
    title: `${path} · ${run}`,
    async load() {
      /** @type {StepReply} */
      const reply = await getJson(`runs/${run}/step`, { path, offset });
      const { step } = reply;
      task = step.task;
      live.trackStep(step);
      const version = `${step.state} ${step.ended} ${task?.dispatches.length}`;
      return Promise.all([
        reply,
        loadValues(version),
        loadEntries(step.state === "running" ? String(reply.now) : version),
      ]);
    },
    view([reply, { input, output }, entries]) {
      const { step, now } = reply;
      return [
        renderStepHeading(reply),
        step.error && renderNotice("failed", step.error),
        h(
          "dl.stats",
          null,
          renderStat(
            "Time",
            formatElapsed(step, now),
            step.task && `${pluralize(step.task.attempts, "attempt")}, hop ${step.task.hop_count}`,
          ),
          // Usage arrives with the outcome, so zeros before then would be misleading.
          (step.state !== "running" || step.usage.model_calls + step.usage.tool_calls > 0) &&
            renderUsageStats(step.usage),
        ),
        entries.length > 0 && renderTranscript(step, entries, live.getLatest()),
        renderChildren(route, reply),
        h(
          "div.pair",
          { key: "values" },
          input && !entries.length && renderCard(step.task?.model ? "Prompt" : "Arguments", null, renderValue(input)),
          output && renderCard("Output", null, renderValue(output)),
        ),
        step.task && renderDispatches(step.task, now),
      ];
    },
  };
}
