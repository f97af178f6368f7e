// The time span and usage of each step and child step.

import { h } from "../lib/dom.js";
import {
  countChildren,
  formatCount,
  formatDuration,
  formatElapsed,
  formatNonzeroCount,
  formatUsd,
  markUpperBound,
  sumTokens,
} from "../lib/format.js";
import { buildStepHref } from "../lib/route.js";
import { renderIcon, renderTable } from "./widgets.js";

/** A row with `omittedCount` is a placeholder for that many omitted children of `step`.
 * @typedef {{ step: Step, level: number, critical?: boolean, omittedCount?: number }} Row */

/** Deeper children are displayed only on their parent's page. */
const MAX_LEVEL = 2;

/** @param {Step} step @param {boolean} critical @param {number} [level] @returns {Row[]} */
export function buildRows(step, critical, level = 0) {
  if (level === MAX_LEVEL) return [{ step, level }];
  // The children of `for_each` items are omitted, because they would outnumber the other steps.
  const buildChildRows = (/** @type {Step} */ child) =>
    step.kind === "for_each" ? [{ step: child, level: level + 1 }] : buildRows(child, false, level + 1);
  const childRows = step.children.flatMap(buildChildRows);
  const omittedCount = countChildren(step) - step.children.length;
  return [
    { step, level, critical },
    ...childRows,
    ...(omittedCount > 0 ? [{ step, level: level + 1, omittedCount }] : []),
  ];
}

/** @param {string} runId @param {Row} row */
function renderRowLabel(runId, { step, level, critical, omittedCount }) {
  const link = h(
    "a",
    { href: buildStepHref(runId, step.path) },
    omittedCount ? `${formatCount(omittedCount)} more` : step.name,
  );
  const attempts =
    !omittedCount && (step.task?.attempts ?? 0) > 1 && h("span.chip", null, `${step.task?.attempts} attempts`);
  return h(
    "div.label",
    { class: [critical && "critical", omittedCount && "more"].filter(Boolean).join(" "), style: `--level: ${level}` },
    !omittedCount && renderIcon(step.state),
    link,
    attempts,
  );
}

/** A task's bar is solid only while a worker executed it. @param {Step} step @param {number} startTime @param {number} endTime */
function renderBar(step, startTime, endTime) {
  /** @param {TimeSpan} span @param {string} style @param {string} title */
  const renderSegment = ({ started, ended }, style, title) => {
    const toPercent = (/** @type {number} */ time) =>
      (100 * Math.min(Math.max(time - startTime, 0), endTime - startTime)) / (endTime - startTime || 1);
    if (started === null) return null;
    return h("span", {
      class: style,
      title,
      style: `left: ${toPercent(started)}%; width: ${toPercent(ended ?? endTime) - toPercent(started)}%`,
    });
  };
  const dispatchSegments = (step.task?.dispatches ?? []).map((dispatch) => {
    const state = dispatch.end === "failure" || dispatch.end === "lost" ? "failed" : step.state;
    // The orchestrator receives a dispatch's start time only with its outcome.
    const span = { started: dispatch.started ?? dispatch.sent, ended: dispatch.ended ?? step.ended };
    return renderSegment(
      span,
      dispatch.end ? state : `${state} unanswered`,
      `Dispatch ${dispatch.number}: ${dispatch.end ?? "queued or running"}`,
    );
  });
  return h(
    "div.track",
    null,
    renderSegment(step, `${step.state} ${step.task ? "idle" : ""}`, step.note ?? step.state),
    dispatchSegments,
  );
}

/** @param {string} runId @param {Row[]} rows @param {TimeSpan} span @param {number} now */
export function renderTimeline(runId, rows, span, now) {
  const [startTime, endTime] = [span.started ?? now, span.ended ?? now];
  /** @param {(step: Step) => Content} renderCell */
  const createStepCell = (renderCell) => (/** @type {Row} */ row) => !row.omittedCount && renderCell(row.step);
  return h(
    "div.timeline",
    null,
    renderTable(
      [
        [
          "Step",
          (row) => [
            renderRowLabel(runId, row),
            !row.omittedCount &&
              row.step.error &&
              h("div.row-error", { title: row.step.error, style: `--level: ${row.level}` }, row.step.error),
          ],
        ],
        [formatDuration(endTime - startTime), createStepCell((step) => renderBar(step, startTime, endTime)), "axis"],
        ["Time", createStepCell((step) => formatElapsed(step, now)), "number"],
        [
          "Tokens",
          createStepCell((step) => markUpperBound(step.usage, formatNonzeroCount(sumTokens(step.usage)))),
          "number",
        ],
        ["Cost", createStepCell((step) => markUpperBound(step.usage, formatUsd(step.usage.cost_usd))), "number"],
      ],
      rows,
      (row) => `${row.step.path} ${Boolean(row.omittedCount)}`,
    ),
  );
}
