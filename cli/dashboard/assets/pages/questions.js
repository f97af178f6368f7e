// Open questions, oldest first.

import {
  encodeValueFields,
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
  renderMessage,
  renderPagination,
  renderTimestamp,
} from "../components/widgets.js";
import { getJson, postJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { buildHref, buildRunHref, buildStepHref } from "../lib/route.js";

const NAME_KEY = "hopwise.name";

/** For each question kind: its title, the approve button's label, and the meaning of a value. */
const LABELS_BY_KIND = {
  ask: { title: "Question", approve: "Approve", value: "It becomes the step's output." },
  approval: { title: "Tool call", approve: "Approve", value: null },
  review: { title: "Unapproved draft", approve: "Accept the draft", value: "It replaces the draft." },
  failure: { title: "Failed step", approve: "Try again", value: "It stands as the step's output." },
};

/** @param {QuestionDetails} shown */
function renderAnswerForm({ question, details, schema: schemaText }) {
  const kind = LABELS_BY_KIND[question.kind];
  /** @param {object} answer */
  const send = (answer) =>
    postJson(`questions/${question.id}/answer`, { ...answer, name: localStorage.getItem(NAME_KEY) ?? "" });
  const needsValue = question.kind === "ask" && schemaText;
  const isTextValue = schemaText
    ? JSON.parse(schemaText.text).type === "string"
    : !details.some(([name, { json }]) => name === "draft" && json);
  const schema = schemaText && renderValue(schemaText);
  const valueButton =
    (needsValue || question.kind !== "ask") &&
    kind.value &&
    renderDialogButton(needsValue ? "Answer" : "Give a value", {
      title: needsValue ? question.question : "Give a value",
      style: needsValue ? "primary" : "",
      explanation: [kind.value, schema && " It must fit this schema:"],
      fields: [schema, renderValueFields(isTextValue ? "text" : "json")],
      confirm: "Send",
      send: (fields) => send({ value_json: encodeValueFields(fields), comment: fields.comment }),
      done: () => "Answered",
    });
  // Pressing Enter in the comment field must not submit an answer.
  return h(
    "form.answer",
    { onsubmit: (/** @type {Event} */ event) => event.preventDefault() },
    // If the question requires a value, a comment field would be mistaken for the answer field.
    !needsValue &&
      h("input", { name: "comment", placeholder: "Comment (optional)", "aria-label": "Comment", autocomplete: "off" }),
    !needsValue &&
      renderCommandButton(kind.approve, {
        style: "primary",
        send: ({ comment }) => send({ approve: true, comment }),
        done: () => "Approved",
      }),
    valueButton,
    renderCommandButton("Reject", { send: ({ comment }) => send({ approve: false, comment }), done: () => "Rejected" }),
  );
}

/** @param {QuestionDetails} questionDetails */
function renderQuestionCard(questionDetails) {
  const { id, run, step, workflow, kind, question, asked, expires } = questionDetails.question;
  return h(
    "article.card.question",
    { key: id },
    h(
      "header",
      null,
      h("h2", null, LABELS_BY_KIND[kind].title),
      h(
        "p.facts",
        null,
        h("span", null, `${workflow} `, h("a", { href: buildRunHref(run) }, run)),
        h("span", null, "step ", h("a", { href: buildStepHref(run, step) }, step)),
        h("span", null, "asked ", renderTimestamp(asked)),
        expires !== null && h("span", null, "expires ", renderTimestamp(expires)),
      ),
    ),
    h(
      "div.stack.body",
      null,
      h("p.asked", null, kind === "ask" ? question : renderMessage(question)),
      questionDetails.details.map(([name, detail]) =>
        h("div.detail", null, h("h3", null, name), renderValue(detail, { exact: kind === "approval" })),
      ),
      renderAnswerForm(questionDetails),
    ),
  );
}

function renderNameField() {
  const oninput = (/** @type {Event} */ event) =>
    localStorage.setItem(NAME_KEY, /** @type {HTMLInputElement} */ (event.target).value);
  return renderField(
    "Answer as",
    h("input", { value: localStorage.getItem(NAME_KEY) ?? "", placeholder: "Your name", oninput }),
  );
}

/** @param {Route} route @returns {Page<{ questions: QuestionDetails[], total: number, page_size: number }>} */
export function createQuestionsPage(route) {
  const { run } = route.query;
  const filterDescription =
    run &&
    h(
      "span",
      null,
      "Only run ",
      h("a", { href: buildRunHref(encodeURIComponent(run)) }, run),
      ". ",
      h("a", { href: buildHref("/questions") }, "Show all"),
    );
  return {
    title: "Questions",
    load: () => getJson("questions", { run, offset: getOffset(route) }),
    view: ({ questions, total, page_size: size }) => [
      renderHeading("Questions", filterDescription, renderNameField()),
      questions.map(renderQuestionCard),
      !total &&
        h(
          "section.card",
          null,
          renderEmptyState("Nothing to answer", "Approvals and questions from runs appear here."),
        ),
      renderPagination(route, { rowCount: questions.length, pageSize: size, total }),
    ],
  };
}
