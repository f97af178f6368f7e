// Basic components that all pages share.

import { h } from "../lib/dom.js";
import { formatCount, formatRelativeTime } from "../lib/format.js";
import { buildHref } from "../lib/route.js";

/** Each state has a shape as well as a colour. Paths fit a 16 by 16 box. */
const ICON_PATHS = {
  pending: "M8 4a4 4 0 1 0 .01 0",
  running: "M8 3a5 5 0 1 0 5 5",
  waiting: "M6 4.5v7M10 4.5v7",
  succeeded: "M3.5 8.5l3 3l6-7",
  reused: "M3 5h7a3.2 3.2 0 0 1 0 6.4H6M5.5 2.5L3 5l2.5 2.5",
  skipped: "M4 8h8",
  failed: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  stopped: "M4.5 4.5h7v7h-7z",
  halted: "M4.5 4.5h7v7h-7z",
  cancelled: "M8 3a5 5 0 1 0 .01 0M4.5 11.5l7-7",
  rejected: "M8 3.5v5.5M8 12.4v.1",
};

/** @param {Status | StepState} state */
export function renderIcon(state) {
  return h(
    "svg.icon",
    { class: state, viewBox: "0 0 16 16", role: "img", "aria-label": state },
    h("path", { d: ICON_PATHS[state] }),
  );
}

/** @param {Status | StepState} state */
export function renderBadge(state) {
  return h("span.badge", { class: state }, h("span", { "aria-hidden": "true" }, renderIcon(state)), state);
}

/** Renders a message from Hopwise, with its backtick-quoted names as code. @param {string} text */
export function renderMessage(text) {
  return text.split(/`([^`]+)`/).map((segment, index) => (index % 2 ? h("code", null, segment) : segment));
}

/** @param {number} time */
export function renderTimestamp(time) {
  const date = new Date(time);
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, formatRelativeTime(time));
}

/** @param {Content} title @param {Content} [subtitle] @param {Content} [actions] */
export function renderHeading(title, subtitle, actions) {
  return h(
    "header.heading",
    null,
    h("div", null, h("h1", null, title), subtitle && h("p.facts", null, subtitle)),
    actions && h("div.actions", null, actions),
  );
}

/** @param {string} title @param {Content} aside @param {Content[]} content */
export function renderCard(title, aside, ...content) {
  return h(
    "section.card",
    { key: title, "aria-label": title },
    h("header", null, h("h2", null, title), aside && h("div.aside", null, aside)),
    content,
  );
}

/** @param {"failed" | "waiting" | "running"} tone @param {Content[]} content */
export function renderNotice(tone, ...content) {
  return h("div.notice", { class: tone, key: tone }, content);
}

/** @param {string} title @param {Content} hint */
export function renderEmptyState(title, hint) {
  return h("div.empty", { key: "empty" }, h("h2", null, title), h("p", null, hint));
}

/** @param {string} label @param {Content} value @param {Content} [subtitle] @param {string} [tone] */
export function renderStat(label, value, subtitle, tone) {
  return h(
    "div.stat",
    { class: tone },
    h("dt", null, label),
    h("dd.figure", null, value),
    subtitle && h("dd", null, subtitle),
  );
}

/**
 * @template Row
 * @param {[title: string, cell: (row: Row) => Content, style?: string][]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string | number} getKey
 */
export function renderTable(columns, rows, getKey) {
  const head = h(
    "tr",
    null,
    columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      { key: getKey(row) },
      columns.map(([, renderCell, style]) => h("td", { class: style }, renderCell(row))),
    ),
  );
  return h("div.scroll", null, h("table", null, h("thead", null, head), h("tbody", null, body)));
}

/** @param {Route} route */
export function getOffset(route) {
  return Math.max(0, Number.parseInt(route.query.offset, 10) || 0);
}

/**
 * @param {Route} route
 * @param {{ rowCount: number, pageSize: number, total?: number, more?: boolean }} page `more` indicates a next page if `total` is unknown.
 */
export function renderPagination(route, { rowCount, pageSize, total, more }) {
  const offset = getOffset(route);
  const hasNext = more ?? offset + pageSize < (total ?? 0);
  if (offset === 0 && !hasNext) return null;
  /** @param {string} name @param {number} targetOffset @param {boolean} isEnabled */
  const renderLink = (name, targetOffset, isEnabled) =>
    h(
      "a.button",
      {
        href: isEnabled && buildHref(route.path, { ...route.query, offset: targetOffset }),
        "aria-disabled": !isEnabled && "true",
      },
      name,
    );
  const range = rowCount ? `${formatCount(offset + 1)}–${formatCount(offset + rowCount)}` : "Nothing on this page";
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span", null, range, rowCount > 0 && total !== undefined && ` of ${formatCount(total)}`),
    renderLink("First", 0, offset > 0),
    renderLink("Previous", Math.max(0, offset - pageSize), offset > 0),
    renderLink("Next", offset + pageSize, hasNext),
    total !== undefined && renderLink("Last", Math.floor((total - 1) / pageSize) * pageSize, hasNext),
  );
}

/** A stacked bar of a step's children by state. @param {Step} step */
export function renderProgressBar(step) {
  /** @type {StepState[]} */
  const order = ["succeeded", "reused", "skipped", "failed", "halted", "waiting", "running", "pending"];
  const counts = step.counts
    .filter(([, childCount]) => childCount)
    .sort(([a], [b]) => order.indexOf(a) - order.indexOf(b));
  const label = counts.map(([state, childCount]) => `${formatCount(childCount)} ${state}`).join(", ");
  return h(
    "span.progress",
    { role: "img", "aria-label": label, title: label },
    counts.map(([state, childCount]) => h("span", { key: state, class: state, style: `flex-grow: ${childCount}` })),
  );
}

/** @param {number} ratio From 0 to 1. */
export function renderMeter(ratio) {
  return h("span.meter", { "aria-hidden": "true" }, h("span", { style: `width: ${100 * Math.min(ratio || 0, 1)}%` }));
}

/** @param {string} label @param {Tag} control */
export function renderField(label, control) {
  return h("label.field", null, h("span", null, label), control);
}

/** @param {string} name @param {string} value @param {[value: string, label: string][]} options */
export function renderSelect(name, value, options) {
  return h(
    "select",
    { name, value },
    options.map(([value, label]) => h("option", { key: value, value }, label)),
  );
}
