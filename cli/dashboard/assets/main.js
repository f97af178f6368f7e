// Routes the URL to a page, and polls that page's data and the counts in the navigation bar.

import { renderEmptyState, renderMessage, renderNotice } from "./components/widgets.js";
import { ApiError, consumeUrlToken, getJson } from "./lib/api.js";
import { getElement, h, render } from "./lib/dom.js";
import { formatCount, toSentenceCase } from "./lib/format.js";
import { poll } from "./lib/poll.js";
import { buildHref, parseLocation } from "./lib/route.js";
import { createDeadLettersPage } from "./pages/dead-letters.js";
import { createFleetPage } from "./pages/fleet.js";
import { createQuestionsPage } from "./pages/questions.js";
import { createRunPage } from "./pages/run.js";
import { createRunsPage } from "./pages/runs.js";
import { renderSignIn } from "./pages/sign-in.js";
import { createStepPage } from "./pages/step.js";

const PAGE_POLL_MS = 1000;
const PENDING_COUNTS_POLL_MS = 3000;

/** @type {[RegExp, (route: Route, run: string) => Page<unknown>][]} */
const PAGES = [
  [/^\/(?:runs)?$/, createRunsPage],
  [/^\/runs\/([\w-]+)$/, createRunPage],
  [/^\/runs\/([\w-]+)\/step$/, createStepPage],
  [/^\/questions$/, createQuestionsPage],
  [/^\/letters$/, createDeadLettersPage],
  [/^\/fleet$/, createFleetPage],
];

let pendingCounts = { questions: 0, letters: 0 };
let navigationController = new AbortController();
let renderedPageKey = "";

function renderNavigation() {
  const { path } = parseLocation();
  /** @param {string} targetPath @param {string} name @param {number} [pendingCount] @param {string} [tone] */
  const renderLink = (targetPath, name, pendingCount = 0, tone = "") =>
    h(
      "a",
      { href: buildHref(targetPath), "aria-current": path.startsWith(targetPath) && "page" },
      name,
      pendingCount > 0 && h("span.count", { class: tone }, formatCount(pendingCount)),
    );
  render(getElement("sections"), [
    renderLink("/runs", "Runs"),
    renderLink("/questions", "Questions", pendingCounts.questions, "waiting"),
    renderLink("/letters", "Dead letters", pendingCounts.letters, "failed"),
    renderLink("/fleet", "Queues and workers"),
  ]);
}

/** @param {Route} route @returns {Page<unknown>} */
function createPage(route) {
  for (const [pattern, pageFactory] of PAGES) {
    const match = pattern.exec(route.path);
    if (match) return pageFactory(route, match[1]);
  }
  return {
    title: "Not found",
    load: async () => null,
    view: () => renderEmptyState("No such page", "Choose a section above."),
  };
}

/** @param {string} pageKey It excludes filters and offsets, so that changing one preserves focus. @param {Content} content */
function renderPage(pageKey, content) {
  render(getElement("page"), h("div.stack", { key: pageKey }, content));
  if (renderedPageKey && pageKey !== renderedPageKey) {
    scrollTo(0, 0);
    getElement("page").focus({ preventScroll: true });
  }
  renderedPageKey = pageKey;
}

function handleNavigation() {
  consumeUrlToken();
  navigationController.abort();
  navigationController = new AbortController();
  const { signal } = navigationController;
  const parsedLocation = parseLocation();
  const pageKey = `${parsedLocation.path} ${parsedLocation.query.path}`;
  /** @type {unknown} */
  let data;
  const redraw = () => {
    if (data !== undefined && !signal.aborted) renderPage(pageKey, page.view(data));
  };
  const page = createPage({ ...parsedLocation, signal, redraw });
  document.title = `${page.title} · Hopwise`;
  renderNavigation();

  /** @param {unknown} error */
  const showError = (error) => {
    const status = error instanceof ApiError ? error.status : 0;
    if (status === 401) renderPage("sign-in", renderSignIn());
    else if (status === 404)
      renderPage(pageKey, renderEmptyState("Not found", renderMessage(`${toSentenceCase(error)}.`)));
    else if (data === undefined) renderPage(pageKey, null);
    const staleWarning = data !== undefined && " What you see may be out of date.";
    render(
      getElement("page-error"),
      status !== 401 &&
        status !== 404 &&
        renderNotice("failed", h("p", null, renderMessage(`${toSentenceCase(error)}.`), staleWarning)),
    );
  };
  const updatePage = async () => {
    try {
      data = await page.load();
      if (!signal.aborted) render(getElement("page-error"), null);
      redraw();
    } catch (error) {
      if (!signal.aborted) showError(error);
    }
  };
  poll(updatePage, PAGE_POLL_MS, signal);
}

addEventListener("hashchange", handleNavigation);
handleNavigation();
poll(async () => {
  // The page's own request reports the error.
  pendingCounts = await getJson("attention").catch(() => pendingCounts);
  renderNavigation();
}, PENDING_COUNTS_POLL_MS);
