// Dead letters, grouped by cause.

import {
  encodeValueFields,
  openDialog,
  renderCommandButton,
  renderDialogButton,
  renderValueFields,
} from "../components/commands.js";
import { renderValue } from "../components/value.js";
import {
  getOffset,
  renderEmptyState,
  renderField,
  renderHeading,
  renderNotice,
  renderPagination,
  renderTimestamp,
} from "../components/widgets.js";
import { getJson, postJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, pluralize, toSentenceCase } from "../lib/format.js";
import { buildHref, buildRunHref, buildStepHref } from "../lib/route.js";

/** Dead letters with these reasons apply to the whole run, so they cannot be resolved with a value. */
const RUN_LIMIT_REASONS = ["hop_limit", "task_limit", "token_limit", "cost_limit", "deadline"];

/** The form field that raises the budget, by reason. @type {Record<string, Tag | undefined>} */
const BUDGET_INCREASE_FIELDS = {
  token_limit: renderField(
    "More tokens for each run",
    h("input", { name: "tokens", type: "number", min: 1, required: true }),
  ),
  cost_limit: renderField(
    "More US dollars for each run",
    h("input", { name: "usd", type: "number", min: 0, step: "any", required: true }),
  ),
};

/**
 * @param {object} target @param {string} reason @param {number} deadLetterCount
 * @param {boolean} [repeatsSideEffect] For a single dead letter. In a group, the orchestrator rejects those.
 */
function renderReplayButton(target, reason, deadLetterCount, repeatsSideEffect = false) {
  const label = deadLetterCount > 1 ? `Replay all ${formatCount(deadLetterCount)}` : "Replay";
  /** @param {Record<string, string>} fields */
  const send = ({ tokens, usd }) =>
    postJson("letters/replay", { target, more_tokens: Number(tokens ?? 0), more_cost_usd: Number(usd ?? 0) });
  const command = {
    send,
    done: (/** @type {number} */ appliedCount) => `Replayed ${pluralize(appliedCount, "dead letter")}`,
  };
  if (deadLetterCount === 1 && !repeatsSideEffect && !BUDGET_INCREASE_FIELDS[reason])
    return renderCommandButton(label, command);
  return renderDialogButton(label, {
    ...command,
    title: repeatsSideEffect ? "Send the call again?" : `Replay ${pluralize(deadLetterCount, "dead letter")}?`,
    explanation: repeatsSideEffect
      ? "A replay repeats a non-idempotent call, which may have taken effect. Check first that it did not."
      : "Each run continues from the step that stopped, and may spend more.",
    fields: BUDGET_INCREASE_FIELDS[reason],
    confirm: repeatsSideEffect ? "Send it again" : "Replay",
    danger: repeatsSideEffect,
  });
}

/** @param {object} target @param {number} deadLetterCount */
function renderDropButton(target, deadLetterCount) {
  return renderDialogButton(deadLetterCount > 1 ? `Drop all ${formatCount(deadLetterCount)}` : "Drop", {
    title: `Drop ${pluralize(deadLetterCount, "dead letter")}?`,
    explanation: "A dropped dead letter cannot be replayed. Its run keeps the result that it has.",
    confirm: "Drop",
    danger: true,
    send: () => postJson("letters/drop", target),
    done: (appliedCount) => `Dropped ${pluralize(appliedCount, "dead letter")}`,
  });
}

/** Explains how a value that resolves this dead letter is used. @param {DeadLetter} letter */
function describeResolveValue({ repeats_side_effect: repeatsSideEffect, step }) {
  if (repeatsSideEffect)
    return "If the call did take effect, give the result that it had. The run continues without sending it again.";
  if (step) return "Give the output that the step should have had. The run continues from there.";
  return "Give the input that the run should have had. It starts again with that.";
}

/** @param {DeadLetter} deadLetter */
function renderResolveButton(deadLetter) {
  return renderDialogButton("Resolve", {
    title: "Resolve with a value",
    explanation: describeResolveValue(deadLetter),
    fields: renderValueFields("json"),
    confirm: "Resolve",
    send: (fields) => postJson(`letters/${deadLetter.id}/resolve`, { value_json: encodeValueFields(fields) }),
    done: () => "Resolved",
  });
}

/** @param {DeadLetter} letter */
async function openDetailsDialog({ id, errors }) {
  const original = await getJson(`letters/${id}/original`).then(renderValue, (error) =>
    renderNotice("failed", toSentenceCase(error)),
  );
  openDialog(`Dead letter ${id}`, (close) =>
    h(
      "div.stack",
      null,
      errors.length > 0 &&
        h(
          "div",
          null,
          h("h3", null, "Each attempt's error"),
          h(
            "ol",
            null,
            errors.map((error) => h("li", null, error)),
          ),
        ),
      h("div", null, h("h3", null, "Original message"), original),
      h("div.actions", null, h("button", { onclick: close }, "Close")),
    ),
  );
}

/** @param {DeadLetter} deadLetter */
function renderDeadLetterRow(deadLetter) {
  const { id, run, step, reason, message, time, advice } = deadLetter;
  return h(
    "li.letter",
    { key: id },
    h(
      "div",
      null,
      h("p.message", null, message),
      advice && h("p.advice", { class: deadLetter.repeats_side_effect && "side-effect" }, advice),
      h(
        "p.facts",
        null,
        run && h("span", null, "run ", h("a", { href: buildRunHref(run) }, run)),
        run && step && h("span", null, "step ", h("a", { href: buildStepHref(run, step) }, step)),
        h("span", null, renderTimestamp(time)),
      ),
    ),
    h(
      "div.actions",
      null,
      h("button", { onclick: () => openDetailsDialog(deadLetter) }, "Details"),
      run && renderReplayButton({ letter: id }, reason, 1, deadLetter.repeats_side_effect),
      run && !RUN_LIMIT_REASONS.includes(reason) && renderResolveButton(deadLetter),
      renderDropButton({ letter: id }, 1),
    ),
  );
}

/** @param {Route} route @param {DeadLetterGroup} group */
function renderGroupCard(route, { cause, count: total, until, letters: deadLetters, page_size: size }) {
  const { run, reason: selectedReason } = route.query;
  const target = { group: { cause, until, filter: { run } } };
  const stepLabel = [cause.workflow, cause.step].filter(Boolean).join(" › ");
  const showAll =
    total > size &&
    h("div.pager", null, h("a", { href: buildHref("/letters", { run, ...cause }) }, `Show all ${formatCount(total)}`));
  return h(
    "section.card",
    { key: JSON.stringify(cause), "aria-label": `${cause.reason} ${stepLabel}` },
    h(
      "header",
      null,
      h(
        "h2.cause",
        null,
        h("span.count.failed", null, formatCount(total)),
        h("code", null, cause.reason),
        h("span.muted", null, stepLabel),
      ),
      total > 1 &&
        h(
          "div.actions",
          null,
          deadLetters.some((deadLetter) => deadLetter.run) && renderReplayButton(target, cause.reason, total),
          renderDropButton(target, total),
        ),
    ),
    h("ul.letters", null, deadLetters.map(renderDeadLetterRow)),
    selectedReason ? renderPagination(route, { rowCount: deadLetters.length, pageSize: size, total }) : showAll,
  );
}

/** @param {Route} route @returns {Page<DeadLetterGroup[]>} */
export function createDeadLettersPage(route) {
  const { run, reason, workflow, step } = route.query;
  const filterParts = [
    run && ["run ", h("a", { href: buildRunHref(encodeURIComponent(run)) }, run)],
    run && reason && " and ",
    reason && "one cause",
  ];
  const filterDescription =
    (run || reason) && h("span", null, "Only ", filterParts, ". ", h("a", { href: buildHref("/letters") }, "Show all"));
  return {
    title: "Dead letters",
    load: () => getJson("letters", { run, reason, workflow, step, offset: getOffset(route) }),
    view: (groups) => [
      renderHeading("Dead letters", filterDescription),
      groups.map((group) => renderGroupCard(route, group)),
      !groups.length &&
        h(
          "section.card",
          null,
          renderEmptyState("No dead letters", "Work that could not be done waits here to be replayed."),
        ),
    ],
  };
}
