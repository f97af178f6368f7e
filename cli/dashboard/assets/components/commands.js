// Buttons that send commands, with a confirmation dialog for irreversible ones and a toast for the result.

import { getElement, getFormFields, h, render } from "../lib/dom.js";
import { toSentenceCase } from "../lib/format.js";
import { refreshPolls } from "../lib/poll.js";
import { renderField, renderNotice, renderSelect } from "./widgets.js";

const TOAST_MS = 6000;
const MAX_DISPLAYED_REJECTIONS = 3;

/** @param {string} text @param {boolean} [failed] A failure stays until it is dismissed. */
function showToast(text, failed = false) {
  const container = getElement("toasts").appendChild(document.createElement("div"));
  const dismiss = () => container.remove();
  render(
    container,
    h(
      "div.toast",
      { class: failed && "failed" },
      h("span.lines", null, text),
      h("button", { onclick: dismiss }, "Dismiss"),
    ),
  );
  if (!failed) setTimeout(dismiss, TOAST_MS);
}

/** @typedef {{ send: (fields: Record<string, string>) => Promise<CommandResult>, done: (appliedCount: number) => string }} Command */

/**
 * Throws if the command was applied to nothing.
 * @param {Command} order @param {Record<string, string>} fields
 */
async function executeCommand({ send, done }, fields) {
  const { count: appliedCount, refused } = await send(fields).finally(refreshPolls);

  const omitted = refused.length > MAX_DISPLAYED_REJECTIONS ? ["More were refused."] : [];
  const rejectionText = [
    ...refused.slice(0, MAX_DISPLAYED_REJECTIONS).map((reason) => `Refused: ${reason}`),
    ...omitted,
  ].join("\n");
  if (!appliedCount) throw new Error(rejectionText || "it had no effect");
  showToast(done(appliedCount));
  if (rejectionText) showToast(rejectionText, true);
}

/** @param {EventTarget | null} button */
function getButtonFormFields(button) {
  const { form } = /** @type {HTMLButtonElement} */ (button);
  return form ? getFormFields(form) : {};
}

/** Buttons with a request in flight. They are not disabled, because a disabled button loses focus. */
const pendingButtons = new WeakSet();

/**
 * A button that sends `command` without confirmation, with the fields of its form if it has one.
 * @param {string} label @param {Command & { style?: string }} command
 */
export function renderCommandButton(label, command) {
  const onclick = async (/** @type {MouseEvent} */ event) => {
    const button = /** @type {HTMLButtonElement} */ (event.currentTarget);
    // The second click of a double click is ignored, because another row may have moved under the pointer.
    if (pendingButtons.has(button) || event.detail > 1) return;
    pendingButtons.add(button);
    await executeCommand(command, getButtonFormFields(button)).catch((error) => showToast(toSentenceCase(error), true));
    pendingButtons.delete(button);
  };
  return h("button", { type: "button", key: label, class: command.style, onclick }, label);
}

/** @param {string} title @param {(close: () => void, errorMessage: string) => Content} content */
export function openDialog(title, content) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  const renderDialog = (errorMessage = "") =>
    render(dialog, [h("h2", null, title), content(() => dialog.close(), errorMessage)]);
  renderDialog();
  dialog.showModal();
  return renderDialog;
}

/**
 * A button that opens a confirmation dialog. If `command` is rejected, the dialog stays open with its input.
 * @param {string} label
 * @param {Command & { title: string, explanation: Content, fields?: Content, confirm: string, danger?: boolean, style?: string }} command
 */
export function renderDialogButton(label, command) {
  const onclick = (/** @type {Event} */ clickEvent) => {
    const outerFields = getButtonFormFields(clickEvent.currentTarget);
    let isSending = false;
    const renderDialog = openDialog(command.title, (close, errorMessage) => {
      const onsubmit = async (/** @type {Event} */ event) => {
        event.preventDefault();
        if (isSending) return;
        isSending = true;
        await executeCommand(command, { ...outerFields, ...getFormFields(event.target) }).then(close, (error) =>
          renderDialog(toSentenceCase(error)),
        );
        isSending = false;
      };
      return h(
        "form.stack",
        { onsubmit },
        h("p", null, command.explanation),
        command.fields,
        h(
          "div",
          { key: "error", role: "alert" },
          errorMessage && renderNotice("failed", h("p.lines", null, errorMessage)),
        ),
        h(
          "div.actions",
          null,
          h("button", { type: "button", onclick: close }, "Back"),
          h("button", { class: command.danger ? "danger" : "primary" }, command.confirm),
        ),
      );
    });
  };
  return h("button", { type: "button", key: label, class: command.style, onclick }, label);
}

/** Form fields for a value, which `encodeValueFields` converts to JSON. @param {"text" | "json"} format */
export function renderValueFields(format) {
  return [
    renderField("Value", h("textarea", { name: "value", rows: 6, required: true, spellcheck: "false" })),
    renderField(
      "Read as",
      renderSelect("format", format, [
        ["text", "Text"],
        ["json", "JSON"],
      ]),
    ),
  ];
}

/** @param {Record<string, string>} fields */
export function encodeValueFields({ value, format }) {
  return format === "json" ? value : JSON.stringify(value);
}
