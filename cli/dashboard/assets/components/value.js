// Renders untrusted text and JSON from users, models and tools.

import { h } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";

/** A possibly truncated string, an empty object or array, a punctuation character, or a literal. */
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

/** Deeper levels share an indent, so that the text size is not quadratic in the depth. */
const MAX_INDENT = 20;

/** Control and format characters could hide or reorder text in a call that a user approves. */
const INVISIBLE_CHARACTER = /[^\P{Cc}\t\n\r]|\p{Cf}/gu;

/** Indents JSON without parsing it, which keeps every digit and the order of keys. @param {string} json */
function indentJson(json) {
  let [text, depth] = ["", 0];
  const getNewline = () => `\n${"  ".repeat(Math.min(Math.max(depth, 0), MAX_INDENT))}`;
  for (const [token] of json.matchAll(JSON_TOKEN)) {
    if (token === "{" || token === "[") {
      depth += 1;
      text += token + getNewline();
    } else if (token === "}" || token === "]") {
      depth -= 1;
      text += getNewline() + token;
    } else if (token === ",") text += token + getNewline();
    else text += token === ":" ? ": " : token;
  }
  return text;
}

/** @param {string} text */
function escapeInvisible(text) {
  return text.replace(INVISIBLE_CHARACTER, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/** Streaming re-renders a whole transcript many times per second. @type {WeakMap<Excerpt, string>} */
const formattedTextCache = new WeakMap();

/** @param {Excerpt} excerpt @param {{ exact?: boolean }} [options] `exact` escapes invisible characters. */
export function renderValue(excerpt, { exact = false } = {}) {
  const { text, json, left_out } = excerpt;
  const formattedText = formattedTextCache.get(excerpt) ?? (json ? indentJson(text) : text);
  formattedTextCache.set(excerpt, formattedText);
  return [
    h("pre.value", { class: json ? "json" : "text" }, exact ? escapeInvisible(formattedText) : formattedText),
    left_out > 0 && h("p.muted", null, `${formatCount(left_out)} more bytes are not shown here.`),
  ];
}

/** @param {string} label @param {Excerpt} excerpt */
export function renderCollapsedValue(label, excerpt) {
  return h("details", { key: label }, h("summary", null, label), renderValue(excerpt));
}
