// Requests to the dashboard's HTTP API.

import { appendQuery, buildHref } from "./route.js";

// The token is in localStorage, because a cookie would also be sent to every other port of this host.
const TOKEN_KEY = "hopwise.token";

export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} token */
export function storeToken(token) {
  localStorage.setItem(TOKEN_KEY, token);
}

/** Stores the token from the URL fragment, and removes it from the address bar and this history entry. */
export function consumeUrlToken() {
  const token = /^#token=([!-~]+)$/.exec(location.hash)?.[1];
  if (!token) return;
  storeToken(token);
  history.replaceState(null, "", buildHref("/runs"));
}

/** @param {string} path @param {RequestInit} [options] */
async function sendRequest(path, options = {}) {
  const headers = new Headers(options.headers);
  const token = localStorage.getItem(TOKEN_KEY);
  if (token) headers.set("Authorization", `Bearer ${token}`);
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new ApiError(0, "the dashboard's server does not answer; start it again, and open the URL that it prints");
  });
  if (!response.ok) throw new ApiError(response.status, (await response.text()) || response.statusText);
  return response;
}

/** @template Reply @param {string} path @param {Params} [params] @returns {Promise<Reply>} */
export async function getJson(path, params) {
  return (await sendRequest(appendQuery(path, params))).json();
}

/** @param {string} path @param {unknown} body @returns {Promise<CommandResult>} */
export async function postJson(path, body) {
  const headers = { "Content-Type": "application/json" };
  return (await sendRequest(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/**
 * Calls `onLine` with each parsed line of a streaming JSON Lines response.
 * @template Line @param {string} path @param {AbortSignal} signal @param {(line: Line) => void} onLine
 */
export async function streamJsonLines(path, signal, onLine) {
  const { body } = await sendRequest(path, { signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop() ?? "";
    for (const line of lines) onLine(JSON.parse(line));
  }
}

/**
 * Returns a function that calls `load` only when `version` differs from that of the previous call.
 * @template Value @param {() => Promise<Value>} load
 */
export function cacheByVersion(load) {
  /** @type {{ version: string, value: Value } | undefined} */
  let cached;
  return async (/** @type {string} */ version) => {
    if (cached?.version !== version) cached = { version, value: await load() };
    return cached.value;
  };
}
