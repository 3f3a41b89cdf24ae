// Shows the view that the address names, and keeps it current.
import * as activity from "./activity.js";
import { ApiError, get } from "./api.js";
import { h, render } from "./dom.js";
import { capital } from "./format.js";
import { connectionNotice, topBar } from "./frame.js";
import * as hosts from "./hosts.js";
import * as job from "./job.js";
import * as overview from "./overview.js";
import { command, empty } from "./parts.js";
import * as queue from "./queue.js";
import { currentRoute } from "./route.js";
import * as run from "./run.js";
import * as runs from "./runs.js";
import { choices, now, session } from "./session.js";

// Longer than the server keeps an answer, so a refresh never shows older data than the page has.
const REFRESH_MS = 1100;

const LISTS = new Map(
  Object.entries({ "": overview, jobs: overview, runs, queue, hosts, activity }),
);
const ITEMS = new Map(Object.entries({ jobs: job, runs: run }));
const UNKNOWN = {
  title: () => "Not found",
  load: () => Promise.reject(new ApiError("The dashboard has no such page.", 404)),
};

const main = document.getElementById("view");
const scrollPositions = new Map();

/** What is on the screen: a view, its route, and its data or the error that it got instead. */
let shown = { route: currentRoute() };
let loads = 0;
let timer;

function failure({ status, kind, message }) {
  const reason = h("p", capital(message));
  if (kind === "refused") {
    const advice = h("p", "If the script has not run yet, start it, and this page will follow:");
    return empty("There is no state to show", reason, advice, command("evhost SCRIPT"));
  }
  if (status === 404 || status === 400) {
    const back = h("a", { href: "#/" }, "Go to the overview");
    return empty(status === 404 ? "Not found" : "That address is not valid", reason, back);
  }
  return empty("Nothing can be shown yet", reason);
}

function draw() {
  const { view, route, data, error, loaded } = shown;
  const isLost = error && (error.status === 0 || error.status === 401 || data);
  document.documentElement.dataset.theme = choices.theme;
  document.body.classList.toggle("is-stale", Boolean(isLost));
  render(document.getElementById("top"), topBar(route, isLost));
  render(document.getElementById("connection"), isLost && connectionNotice(error, loaded));
  if (!view) return;
  document.title = `${view.title(route)} · evhost`;
  const content = data ? view.show(data, route) : h("section.card", failure(error));
  render(main, h("div.view", { key: `${route.view}/${route.name}` }, content));
}

async function loadSession() {
  const { now: time, ...rest } = await get("session");
  Object.assign(session, rest, { skew: time - Date.now() / 1000 });
}

async function fetchView(view, route, isRefresh) {
  try {
    // After an outage the server may be another, with another clock.
    if (!session.namespace || shown.error) await loadSession();
    const data = await view.load(route, (path, fields) => get(path, fields, isRefresh), isRefresh);
    return { data, loaded: now() };
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    const isPassing = error.status !== 404 && error.status !== 400;
    const old = isPassing && shown.hash === location.hash ? shown : {};
    return { error, data: old.data, loaded: old.loaded };
  }
}

async function load(isRefresh) {
  clearTimeout(timer);
  const number = ++loads;
  const route = currentRoute();
  const view = (route.name ? ITEMS : LISTS).get(route.view) ?? UNKNOWN;
  const outcome = await fetchView(view, route, isRefresh);
  if (number !== loads) return;
  if (!document.hidden) timer = setTimeout(load, REFRESH_MS, true);
  const before = shown;
  const hasMoved = view !== before.view || route.name !== before.route.name;
  if (hasMoved) {
    before.view?.leave?.();
    scrollPositions.set(before.entry, scrollY);
  }
  // Each step of the history is marked, so that Back returns to where the page was scrolled.
  if (!history.state) history.replaceState(Math.random(), "");
  shown = { view, route, hash: location.hash, entry: history.state, ...outcome };
  draw();
  if (hasMoved && before.view) {
    main.focus({ preventScroll: true });
    scrollTo(0, scrollPositions.get(shown.entry) ?? 0);
  }
}

history.scrollRestoration = "manual";
addEventListener("hashchange", () => load());
addEventListener("refresh", () => load());
addEventListener("redraw", draw);
document.addEventListener("visibilitychange", () =>
  document.hidden ? shown.view?.leave?.() : load(),
);
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  const isTyping = event.target.closest("input, textarea, select, dialog");
  if (event.key === "/" && search && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});
draw();
load();
