// A run's cost and token usage, by step and by model.

import { h } from "../lib/dom.js";
import { formatCount, formatUsd, markUpperBound, pluralize, sumTokens } from "../lib/format.js";
import { renderCard, renderMeter, renderStat, renderTable } from "./widgets.js";

/** @param {string} title @param {string} columnTitle @param {[string, Usage][]} usages */
function renderCostBreakdown(title, columnTitle, usages) {
  const modelUsages = usages.filter(([, usage]) => usage.model_calls > 0);
  // Ranking by cost would make a model without a price look free.
  const isPriced = modelUsages.every(([, usage]) => usage.cost_usd !== null);
  const getAmount = (/** @type {Usage} */ usage) => (isPriced ? (usage.cost_usd ?? 0) : sumTokens(usage));
  const total = modelUsages.reduce((sum, [, usage]) => sum + getAmount(usage), 0);
  return renderCard(
    title,
    null,
    renderTable(
      [
        [columnTitle, ([name]) => name],
        [isPriced ? "Share of cost" : "Share of tokens", ([, usage]) => renderMeter(getAmount(usage) / total), "wide"],
        ["Calls", ([, usage]) => formatCount(usage.model_calls), "number"],
        ["Tokens", ([, usage]) => markUpperBound(usage, formatCount(sumTokens(usage))), "number"],
        ["Cost", ([, usage]) => markUpperBound(usage, formatUsd(usage.cost_usd)), "number"],
      ],
      modelUsages.sort(([, a], [, b]) => getAmount(b) - getAmount(a)),
      ([name]) => name,
    ),
  );
}

/** @param {Run} run */
export function renderCosts(run) {
  if (!run.usage.model_calls) return null;
  return h(
    "div.pair",
    { key: "costs" },
    renderCostBreakdown(
      "Cost by step",
      "Step",
      run.steps.map((step) => [step.name, step.usage]),
    ),
    renderCostBreakdown("Cost by model", "Model", run.usage_by_model),
  );
}

/** @param {Usage} usage */
export function renderUsageStats(usage) {
  if (!usage.model_calls && !usage.estimated) return renderStat("Tool calls", formatCount(usage.tool_calls));
  const { measured, estimated } = usage;
  /** @param {(part: UsagePart) => string} format */
  const formatParts = (format) =>
    measured && estimated && `${format(measured)} measured, ${format(estimated)} estimated`;
  const costNote = usage.cost_usd === null ? "no model has a price" : formatParts((part) => formatUsd(part.cost_usd));
  const tokenNote =
    formatParts((part) => formatCount(sumTokens(part))) ??
    `${formatCount(usage.input_tokens)} in, ${formatCount(usage.output_tokens)} out`;
  return [
    renderStat("Cost", markUpperBound(usage, formatUsd(usage.cost_usd)), costNote),
    renderStat("Tokens", markUpperBound(usage, formatCount(sumTokens(usage))), tokenNote),
    renderStat("Model calls", formatCount(usage.model_calls), pluralize(usage.tool_calls, "tool call")),
  ];
}
