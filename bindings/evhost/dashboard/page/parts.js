// The pieces that several views are made of.
import { h } from "./dom.js";
import { capital, moment, number, plural, relative } from "./format.js";
import { icon } from "./icons.js";
import { href, replaceFields } from "./route.js";
import { now } from "./session.js";

const TONES = {
  good: ["ok"],
  bad: ["failed", "timeout", "interrupted"],
  warn: ["skipped", "missed", "retrying"],
  busy: ["running"],
  wait: ["ready", "delayed", "suspended", "queued", "blocked", "snoozed", "waiting"],
};
const TYPING_PAUSE_MS = 200;

export const toneOf = (status) =>
  Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "idle";

export const badge = (tone, text, picture = tone) => h(`span.badge.${tone}`, icon(picture), text);

export const statusBadge = (status) =>
  badge(toneOf(status), status === "ok" ? "OK" : capital(status));

/** A tone, words and an icon for how a job is doing. */
export function healthOf(job) {
  if (job.health === "bad") return ["bad", "Needs attention", "bad"];
  if (job.health === "paused") return ["warn", "Paused", "pause"];
  if (job.health === "removed") return ["idle", "Removed", "idle"];
  if (job.running) return ["busy", "Running", "busy"];
  return job.last ? ["good", "Healthy", "good"] : ["idle", "Has not run yet", "wait"];
}

export const jobLink = (name) => h("a.name", { href: href("jobs", name) }, name);
export const runLink = (id) => h("a.id", { href: href("runs", id) }, `#${id}`);

export const ago = (time) =>
  time == null ? "–" : h("time", { title: moment(time) }, relative(time));
export const at = (time) =>
  time == null ? "–" : h("time", { title: relative(time) }, moment(time));

/** An attempt whose host has died has no end yet, and is not going on either. */
export function took({ status, started, finished }) {
  const end = finished ?? (status === "interrupted" ? null : now());
  return started && end ? end - started : null;
}

export const firstLine = (text) => text?.split("\n", 1)[0];

/** The latest results as a row of marks, which differ in height as well as in colour. */
export function recentStrip(statuses) {
  const good = statuses.filter((status) => status === "ok").length;
  const label = `${good} OK of the last ${plural(statuses.length, "result")}`;
  const marks = statuses.map((status) => h(`i.${toneOf(status)}`, { title: status }));
  return h("span.strip", { role: "img", "aria-label": label }, marks);
}

export const card = (title, tools, ...content) =>
  h(
    "section.card",
    { key: title, "aria-label": title },
    h("div.card-head", h("h2", title), h("div.tools", tools)),
    content,
  );

export const heading = (title, { before, beside, below, actions }) =>
  h(
    "div.heading",
    { key: "heading" },
    h(
      "div",
      before && h("div.trail", before),
      h("div.title", h("h1", title), beside),
      h("p", below),
    ),
    h("div.tools", actions),
  );

export const empty = (title, ...advice) => h("div.empty", h("strong", title), advice);

export const command = (text) => h("pre.command", text);

export const callout = (tone, title, ...content) =>
  h(
    `div.callout.${tone}`,
    { key: `callout ${tone}` },
    icon(tone),
    h("div", h("strong", title), content),
  );

export const button = (picture, label, onclick, style = "") =>
  h(
    "button",
    { type: "button", class: style, key: label, onclick },
    picture && icon(picture),
    label,
  );

/** Each is a label, a value, and perhaps a note. */
export const facts = (...items) =>
  h(
    "dl.facts",
    { key: "facts" },
    items
      .filter(Boolean)
      .map(([label, value, note]) =>
        h("div", h("dt", label), h("dd", value, note && h("small", note))),
      ),
  );

/** `columns` maps "Title" or "Title.class" to what a row shows there. */
export function table(columns, rows, keyOf) {
  const shown = Object.entries(columns).filter(([, cell]) => cell);
  const cells = (tag, content) =>
    shown.map(([name, cell]) => {
      const [title, ...classes] = name.split(".");
      return h(tag, { class: classes.join(" ") }, content(title, cell));
    });
  const line = (row) =>
    h(
      "tr",
      { key: keyOf?.(row) },
      cells("td", (_, cell) => cell(row)),
    );
  const head = h(
    "thead",
    h(
      "tr",
      cells("th", (title) => title),
    ),
  );
  return h("div.scroll", h("table", head, h("tbody", rows.map(line))));
}

/** Links of which one is chosen. Each is a label, an address, whether it is, and perhaps a count. */
export const segments = (label, items) =>
  h(
    "nav.segments",
    { "aria-label": label },
    items.map(([text, address, isChosen, count]) =>
      h(
        "a",
        { href: address, "aria-current": isChosen && "true" },
        text,
        count != null && h("small", number(count)),
      ),
    ),
  );

/** A box whose text is a field of the address. */
export function filterBox(field, label, fields, type = "text") {
  function oninput({ target }) {
    clearTimeout(target.timer);
    const apply = () => target.isConnected && replaceFields({ [field]: target.value });
    target.timer = setTimeout(apply, TYPING_PAUSE_MS);
  }
  const attributes = { type, name: field, placeholder: label, "aria-label": label, oninput };
  const input = h("input", { ...attributes, value: fields[field] ?? "", spellcheck: "false" });
  return type === "search" ? h("label.search", icon("search"), input) : input;
}
