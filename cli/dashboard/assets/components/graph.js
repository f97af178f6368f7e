// The dependency graph of a run's steps.

import { h } from "../lib/dom.js";
import { describeStep, formatElapsed, formatUsd, markUpperBound, pluralize, sumTokens } from "../lib/format.js";
import { buildStepHref } from "../lib/route.js";
import { computeLayout, NODE_SIZE } from "./layout.js";
import { renderCard, renderIcon, renderProgressBar } from "./widgets.js";

/** @param {Step} step @param {number} now */
function formatStepSummary(step, now) {
  if (step.started === null) return step.state;
  const { usage } = step;
  const usageText =
    usage.cost_usd === null ? sumTokens(usage) && pluralize(sumTokens(usage), "token") : formatUsd(usage.cost_usd);
  return [formatElapsed(step, now), usageText && markUpperBound(usage, usageText)].filter(Boolean).join(" · ");
}

/** @param {RunOutline} outline */
export function renderGraph({ run, depths, critical_path: critical, now }) {
  const { width, height, boxes, edges } = computeLayout(run.steps, depths);
  const nextOnPath = new Map(critical.map((step, index) => [step, critical[index + 1]]));
  const edgePaths = edges
    .map(({ from, to, path }) => ({ path, critical: nextOnPath.get(from) === to }))
    .sort((a, b) => Number(a.critical) - Number(b.critical))
    .map(({ path, critical }) => h("path", { d: path, class: critical && "critical" }));
  const nodes = run.steps.map((step, index) =>
    h(
      "a.node",
      {
        key: step.path,
        class: step.state,
        href: buildStepHref(run.summary.id, step.path),
        title: [step.name, step.needs.length && `after ${step.needs.join(", ")}`, step.note].filter(Boolean).join("\n"),
        style: `left: ${boxes[index].x}px; top: ${boxes[index].y}px; width: ${NODE_SIZE.width}px; height: ${NODE_SIZE.height}px`,
      },
      h("strong", null, renderIcon(step.state), h("span", null, step.name)),
      h("span", null, describeStep(step)),
      h("span", null, formatStepSummary(step, now)),
      step.kind === "for_each" && renderProgressBar(step),
    ),
  );
  // DOM order is tab order, so the nodes are sorted from left to right.
  const tabOrder = [...nodes.keys()].sort((a, b) => boxes[a].x - boxes[b].x || boxes[a].y - boxes[b].y);
  const legend =
    critical.length > 0 &&
    h("span.legend.critical", null, `Critical path: ${critical.map((index) => run.steps[index].name).join(" → ")}`);
  return renderCard(
    "Graph",
    legend,
    h(
      "div.graph",
      null,
      h(
        "div",
        { style: `width: ${width}px; height: ${height}px` },
        h("svg", { width, height, "aria-hidden": "true" }, edgePaths),
        tabOrder.map((index) => nodes[index]),
      ),
    ),
  );
}
