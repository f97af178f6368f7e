// Display formats for numbers, times and steps.

const NO_VALUE = "–";
const integerFormat = new Intl.NumberFormat("en");
const dollarFormat = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });

/** @param {number} number */
export function formatCount(number) {
  return integerFormat.format(number);
}

/** @param {number} number */
export function formatNonzeroCount(number) {
  return number ? formatCount(number) : NO_VALUE;
}

/** @param {number} number @param {string} noun */
export function pluralize(number, noun) {
  return `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number | null} usd Null when no model that was called has a price. */
export function formatUsd(usd) {
  if (usd === null) return NO_VALUE;
  if (usd >= 1) return dollarFormat.format(usd);
  return usd > 0 && usd < 0.0001 ? "<$0.0001" : `$${usd.toFixed(4)}`;
}

/** @param {number} ratio */
export function formatPercent(ratio) {
  return `${Math.round(ratio * 100)}%`;
}

/** @param {number} milliseconds */
export function formatDuration(milliseconds) {
  if (milliseconds < 1000) return `${Math.max(0, Math.round(milliseconds))} ms`;
  if (milliseconds < 59_950) return `${Number((milliseconds / 1000).toFixed(1))} s`;
  const seconds = Math.round(milliseconds / 1000);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours === 0) return `${minutes} min ${seconds % 60} s`;
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/** @param {TimeSpan} span @param {number} now */
export function formatElapsed({ started, ended }, now) {
  return started === null ? NO_VALUE : formatDuration((ended ?? now) - started);
}

const relativeTimeFormat = new Intl.RelativeTimeFormat("en", { style: "short" });

/** @param {number} time */
export function formatRelativeTime(time) {
  const seconds = (time - Date.now()) / 1000;
  const units = /** @type {const} */ ([
    ["day", 86_400],
    ["hour", 3600],
    ["minute", 60],
    ["second", 1],
  ]);
  const [unit, unitSeconds] = units.find(([, unitSeconds]) => Math.abs(seconds) >= unitSeconds) ?? [];
  return unit && unitSeconds ? relativeTimeFormat.format(Math.trunc(seconds / unitSeconds), unit) : "now";
}

/** @param {UsagePart} usage */
export function sumTokens(usage) {
  return usage.input_tokens + usage.output_tokens;
}

/** Prefixes `formattedValue` with `≤` if part of `usage` is estimated. @param {{ estimated?: unknown }} usage @param {string} formattedValue */
export function markUpperBound(usage, formattedValue) {
  return usage.estimated && formattedValue !== NO_VALUE ? `≤${formattedValue}` : formattedValue;
}

/** @param {Step} step */
export function countChildren(step) {
  return step.counts.reduce((sum, [, childCount]) => sum + childCount, 0);
}

/** The step's kind, with its agent or tool name or its item count. @param {Step} step */
export function describeStep(step) {
  if (step.task) return `${step.kind} ${step.task.name}`;
  return step.kind === "for_each" && step.counts.length ? pluralize(countChildren(step), "item") : step.kind;
}

/** Capitalizes a server message, which starts in lower case. @param {unknown} error */
export function toSentenceCase(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1);
}
