// The page of one run: its status, graph, timeline, cost, input and output.

import { renderDialogButton } from "../components/commands.js";
import { renderCosts, renderUsageStats } from "../components/cost.js";
import { renderGraph } from "../components/graph.js";
import { buildRows, renderTimeline } from "../components/timeline.js";
import { renderValue } from "../components/value.js";
import {
  renderBadge,
  renderCard,
  renderHeading,
  renderMessage,
  renderNotice,
  renderStat,
  renderTimestamp,
} from "../components/widgets.js";
import { cacheByVersion, getJson, postJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatElapsed, formatPercent, pluralize, toSentenceCase } from "../lib/format.js";
import { buildHref } from "../lib/route.js";

const MAX_VISIBLE_ITEMS = 5;

/** @param {Content[]} messages */
function renderCollapsibleList(messages) {
  const items = messages.map((item) => h("li", null, item));
  const collapsedItems = items.splice(MAX_VISIBLE_ITEMS);
  return [
    h("ul", null, items),
    collapsedItems.length > 0 &&
      h(
        "details",
        null,
        h("summary", null, `${formatCount(collapsedItems.length)} more`),
        h("ul", null, collapsedItems),
      ),
  ];
}

/** @param {Run} run */
function renderRunHeading({ summary, version, deadline, result, trace_id }) {
  const { id, workflow, batch } = summary;
  const isActive = summary.ended === null;
  const cancelButton =
    isActive &&
    renderDialogButton("Cancel run", {
      title: `Cancel ${id}?`,
      explanation: "No further call is started. What its tools have done is not undone.",
      confirm: "Cancel the run",
      danger: true,
      send: () => postJson(`runs/${id}/cancel`, null),
      done: () => "Cancelled",
    });
  const metadata = [
    [h("a", { href: buildHref("/runs", { workflow }) }, workflow), " ", h("code", null, version)],
    batch && ["batch ", h("a", { href: buildHref("/runs", { batch }) }, batch)],
    ["started ", renderTimestamp(summary.started)],
    isActive && deadline !== null && ["deadline ", renderTimestamp(deadline)],
    result && result.revision > 1 && `revision ${result.revision}`,
    trace_id && ["trace ", h("code", null, trace_id)],
  ];
  return renderHeading(
    [h("span", null, id), renderBadge(summary.status)],
    metadata.map((item) => item && h("span", null, item)),
    cancelButton,
  );
}

/** @param {RunOutline} outline @param {{ questions: number, letters: number }} attention */
function renderNotices(
  { run, coordination_warning: warningThreshold, warnings_left_out: omittedCount },
  { questions: questionCount, letters: deadLetterCount },
) {
  const { result, summary } = run;
  /** @param {string} path @param {string} text */
  const renderLink = (path, text) => h("a.button", { href: buildHref(path, { run: summary.id }) }, text);
  /** @param {"failed" | "waiting" | "running"} tone @param {string} title @param {Content} text @param {Content} [action] */
  const renderTitledNotice = (tone, title, text, action) =>
    renderNotice(tone, h("div", null, h("strong", null, title), text), action);
  const failureReason = summary.ended !== null && result?.reason;
  return h(
    "div.stack.notices",
    { key: "notices" },
    (failureReason || deadLetterCount > 0) &&
      renderTitledNotice(
        "failed",
        failureReason || "Some work could not be done",
        failureReason && h("p", null, result.message),
        deadLetterCount > 0 && renderLink("/letters", `See ${pluralize(deadLetterCount, "dead letter")}`),
      ),
    (run.waiting_for.length > 0 || questionCount > 0) &&
      renderTitledNotice(
        questionCount ? "waiting" : "running",
        "What it waits for",
        renderCollapsibleList(run.waiting_for.map((text) => renderMessage(toSentenceCase(text)))),
        questionCount > 0 && renderLink("/questions", `Answer ${pluralize(questionCount, "question")}`),
      ),
    !!result?.warnings.length &&
      renderTitledNotice("waiting", pluralize(result.warnings.length + omittedCount, "warning"), [
        renderCollapsibleList(result.warnings),
        omittedCount > 0 && h("p", null, renderMessage(`\`hopwise result ${summary.id} --json\` lists them all.`)),
      ]),
    run.coordination_share > warningThreshold &&
      renderTitledNotice(
        "waiting",
        `Coordination took over ${formatPercent(warningThreshold)} of the tokens`,
        h(
          "p",
          null,
          "Check that the extra agents pay for themselves with ",
          h("code", null, "hopwise eval CASES FILE --baseline"),
          ".",
        ),
      ),
  );
}

/** @param {RunOutline} outline */
function renderStats({ run, coordination_warning: warningThreshold, now }) {
  return h(
    "dl.stats",
    null,
    renderStat(
      "Time",
      formatElapsed(run.summary, now),
      `${pluralize(run.usage.hops, "hop")}, ${pluralize(run.messages, "message")}`,
    ),
    renderUsageStats(run.usage),
    run.usage.model_calls > 0 &&
      renderStat(
        "Coordination",
        formatPercent(run.coordination_share),
        "of the tokens",
        run.coordination_share > warningThreshold ? "waiting" : "",
      ),
  );
}

/** @param {RunOutline} outline */
function renderSteps(outline) {
  const { run, critical_path: critical, now } = outline;
  if (!run.steps.length) return null;
  const rows = [...run.steps.keys()]
    .sort((a, b) => outline.depths[a] - outline.depths[b])
    .flatMap((index) => buildRows(run.steps[index], critical.includes(index)));
  const legend = "Pale: queued or waiting. Striped: no outcome yet.";
  return [
    renderGraph(outline),
    renderCard("Timeline", legend, renderTimeline(run.summary.id, rows, run.summary, now)),
    renderCosts(run),
  ];
}

/** @param {Route} _route @param {string} id @returns {Page<[RunOutline, InputAndOutput, { questions: number, letters: number }]>} */
export function createRunPage(_route, id) {
  /** @type {(version: string) => Promise<InputAndOutput>} */
  const loadValues = cacheByVersion(() => getJson(`runs/${id}/values`));
  return {
    title: id,
    async load() {
      /** @type {RunOutline} */
      const outline = await getJson(`runs/${id}`);
      return Promise.all([outline, loadValues(String(outline.run.summary.ended)), getJson("attention", { run: id })]);
    },
    view: ([outline, { input, output }, pendingCounts]) => [
      renderRunHeading(outline.run),
      renderNotices(outline, pendingCounts),
      renderStats(outline),
      renderSteps(outline),
      h(
        "div.pair",
        { key: "values" },
        input && renderCard("Input", null, renderValue(input)),
        output &&
          renderCard(
            outline.run.summary.status === "succeeded" ? "Output" : "Best conclusion so far",
            null,
            renderValue(output),
          ),
      ),
    ],
  };
}
