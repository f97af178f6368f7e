// A task's conversation, including the model's streaming text.

import { streamJsonLines } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatDuration, formatUsd, markUpperBound, pluralize } from "../lib/format.js";
import { renderCollapsedValue, renderValue } from "./value.js";
import { renderCard, renderIcon, renderNotice } from "./widgets.js";

/**
 * Streams the text of a task's model. A browser limits its connections per server, so the stream is open
 * only while the task is running and the tab is visible.
 * @param {Route} route @param {string} runId
 */
export function createLiveTextStream(route, runId) {
  /** @type {AbortController | null} */
  let streamController = null;
  let latest = { call: -1, text: "" };
  const closeStream = () => streamController?.abort();
  route.signal.addEventListener("abort", closeStream);
  document.addEventListener("visibilitychange", closeStream, { signal: route.signal });

  /** @param {LiveText} piece */
  const appendChunk = ({ call, text }) => {
    latest = { call, text: call === latest.call ? latest.text + text : text };
    route.redraw();
  };
  return {
    getLatest: () => latest,
    /** @param {Step} step */
    trackStep({ state, task }) {
      if (state !== "running" || !task?.model || document.hidden || route.signal.aborted) return closeStream();
      if (streamController) return;
      streamController = new AbortController();
      // Chunks sent while disconnected are lost, so appending to the old text would misquote the model.
      latest = { call: -1, text: "" };
      const onStreamEnd = () => {
        streamController = null;
      };
      // Errors are ignored: the next poll reconnects, and the checkpoint log contains the complete reply.
      streamJsonLines(`runs/${runId}/live/${task.id}`, streamController.signal, appendChunk).then(
        onStreamEnd,
        onStreamEnd,
      );
    },
  };
}

/** @param {string} style @param {string} author @param {Content} metadata @param {Content[]} content */
function renderTurn(style, author, metadata, ...content) {
  return h(
    "li.turn",
    { class: style },
    h("header", null, h("strong", null, author), metadata && h("span.note", null, metadata)),
    content,
  );
}

/** @param {ToolCall} call @param {Entry[]} followingEntries The entries up to the model's next reply. @param {boolean} isRunning */
function renderToolCall(call, followingEntries, isRunning) {
  const intent = followingEntries
    .filter((entry) => entry.kind === "tool_intent")
    .findLast((entry) => entry.id === call.id);
  const result = followingEntries
    .filter((entry) => entry.kind === "tool_result")
    .findLast((entry) => entry.id === call.id);
  const pendingState = intent && !isRunning ? "waiting" : isRunning ? "running" : "pending";
  const state = result ? (result.failed ? "failed" : "succeeded") : pendingState;
  const timingText = result
    ? intent && formatDuration(result.time - intent.time)
    : intent
      ? "sent, with no answer"
      : "no result yet";
  return h(
    "div.call",
    null,
    h(
      "header",
      null,
      renderIcon(state),
      h("code", null, call.tool),
      timingText && h("span.note", null, timingText),
      intent?.approved_by && h("span.note", null, `approved by ${intent.approved_by}`),
    ),
    h(
      "div.exchange",
      null,
      h("div", null, h("h3", null, "Arguments"), renderValue(call.arguments)),
      result && h("div", null, h("h3", null, result.failed ? "Error" : "Result"), renderValue(result.value)),
    ),
  );
}

/** @param {Entry[]} entries @param {number} entryIndex @param {Step} step @returns {Content} */
function renderEntry(entries, entryIndex, step) {
  const entry = entries[entryIndex];
  if (entry.kind === "opening") {
    return renderTurn(
      "prompt",
      "Prompt",
      null,
      renderValue(entry.prompt),
      entry.system.text && renderCollapsedValue("Instructions", entry.system),
      !["", "[]"].includes(entry.tools.text) && renderCollapsedValue("Tools offered", entry.tools),
    );
  }
  if (entry.kind === "claim") {
    const previousClaim = entries.slice(0, entryIndex).findLast((other) => other.kind === "claim");
    return (
      previousClaim &&
      previousClaim.attempt !== entry.attempt &&
      renderTurn("correction", `Attempt ${entry.attempt}`, `on ${entry.worker}`)
    );
  }
  if (entry.kind === "correction")
    return renderTurn("correction", "Hopwise told the agent", null, renderValue(entry.text));
  if (entry.kind !== "model_reply") return null;
  const nextReplyIndex = entries.findIndex((other, index) => index > entryIndex && other.kind === "model_reply");
  const followingEntries = entries.slice(entryIndex + 1, nextReplyIndex < 0 ? undefined : nextReplyIndex);
  const intent = entries.findLast((other, index) => index < entryIndex && other.kind === "model_intent");
  const metadata = [
    `model ${entry.model}`,
    intent && formatDuration(entry.time - intent.time),
    markUpperBound(entry, pluralize(entry.tokens, "token")),
    entry.cost_usd && markUpperBound(entry, formatUsd(entry.cost_usd)),
  ];
  return renderTurn(
    "reply",
    step.task?.name ?? "",
    metadata.filter(Boolean).join(" · "),
    entry.text.text && renderValue(entry.text),
    entry.error && renderNotice("failed", entry.error),
    entry.calls.map((call) => renderToolCall(call, followingEntries, step.state === "running")),
  );
}

/** @param {Step} step @param {Entry[]} entries @param {LiveText} live */
export function renderTranscript(step, entries, live) {
  const isRunning = step.state === "running";
  const modelCallCount = entries.filter((entry) => entry.kind === "model_intent").length;
  const isAwaitingReply = entries.at(-1)?.kind === "model_intent";
  // Streamed text may be ahead of the checkpoint log, and is replaced by the logged reply.
  const isLiveTextCurrent = live.call > modelCallCount || (live.call === modelCallCount && isAwaitingReply);
  const streamingTurn =
    isRunning &&
    (isLiveTextCurrent || isAwaitingReply) &&
    renderTurn(
      "reply writing",
      step.task?.name ?? "",
      "writing; shown from when this page opened",
      h("pre.value.text", null, isLiveTextCurrent && live.text),
    );
  return renderCard(
    "Transcript",
    null,
    h(
      "ol.transcript",
      null,
      entries.map((_, entryIndex) => renderEntry(entries, entryIndex, step)),
      streamingTurn,
    ),
  );
}
