// The form that prompts for the access token.

import { renderField, renderMessage, renderNotice } from "../components/widgets.js";
import { storeToken } from "../lib/api.js";
import { getFormFields, h } from "../lib/dom.js";
import { refreshPolls } from "../lib/poll.js";

let hasSubmitted = false;

/** @param {Event} event */
function handleSubmit(event) {
  event.preventDefault();
  storeToken(getFormFields(event.target).token.trim());
  hasSubmitted = true;
  refreshPolls();
}

export function renderSignIn() {
  // `pattern` allows only the characters that are valid in an HTTP header.
  const input = {
    name: "token",
    type: "password",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "current-password",
  };
  return h(
    "form.card.sign-in.stack",
    { onsubmit: handleSubmit },
    h("h1", null, "Sign in"),
    h(
      "p",
      null,
      renderMessage("Open the whole URL that `hopwise dev` or `hopwise ui` printed. It changes at each start."),
    ),
    h("p", null, renderMessage("If the dashboard was started with `HOPWISE_UI_TOKEN`, give that value here.")),
    renderField("Token", h("input", input)),
    h("div", { role: "alert" }, hasSubmitted && renderNotice("failed", "That is not the token.")),
    h("button.primary", null, "Sign in"),
  );
}
