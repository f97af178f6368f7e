// Client-side routes. They are in the URL fragment, so the server has one page and a proxy can mount it at any path.

/** @param {string} path @param {Params} [params] Empty values are omitted. */
export function appendQuery(path, params = {}) {
  const nonEmptyParams = Object.entries(params).filter(
    ([, value]) => value !== null && value !== undefined && value !== "",
  );
  const query = new URLSearchParams(nonEmptyParams.map(([name, value]) => [name, String(value)])).toString();
  return query ? `${path}?${query}` : path;
}

/** @param {string} path @param {Params} [params] */
export function buildHref(path, params) {
  return `#${appendQuery(path, params)}`;
}

/** @param {string} runId */
export function buildRunHref(runId) {
  return buildHref(`/runs/${runId}`);
}

/** @param {string} runId @param {string} path */
export function buildStepHref(runId, path) {
  return buildHref(`/runs/${runId}/step`, { path });
}

export function parseLocation() {
  const [path, ...query] = location.hash.slice(1).split("?");
  return { path: path || "/runs", query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}
