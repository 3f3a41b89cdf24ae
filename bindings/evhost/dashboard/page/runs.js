// The runs of every job, or of one, with filters.
import { h } from "./dom.js";
import { capital, duration, fromField, moment, number, toField, zoneName } from "./format.js";
import {
  at,
  empty,
  filterBox,
  firstLine,
  heading,
  jobLink,
  runLink,
  statusBadge,
  table,
  took,
} from "./parts.js";
import { hrefWith } from "./route.js";

const PAGE = 25;
const MOST_SEARCHES = 5;
const STATUSES = "running suspended ok failed timeout interrupted cancelled skipped missed snoozed";
const FILTERS = ["status", "since", "before", "host", "key", "text"];

/** One search has a time limit, so a rare match can take several. */
export async function loadRuns(job, fields, get) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, fields[name]]));
  let found = { runs: [], cursor: fields.cursor };
  for (let count = 0; count < MOST_SEARCHES; count++) {
    const limit = PAGE - found.runs.length;
    const more = await get("runs", { job, ...filters, cursor: found.cursor, limit });
    found = { ...more, runs: [...found.runs, ...more.runs] };
    if (!found.cursor || found.runs.length >= PAGE) break;
  }
  return found;
}

function filterBar(fields) {
  const setTo = (name, read) => (event) => {
    location.hash = hrefWith({ [name]: read(event.target.value) });
  };
  const timeBox = (name, label) =>
    h(
      "label.inline",
      `${label} (${zoneName()})`,
      h("input", {
        type: "datetime-local",
        name,
        value: toField(Number(fields[name])),
        onchange: setTo(name, fromField),
      }),
    );
  const options = STATUSES.split(" ").map((value) =>
    h("option", { value }, value === "ok" ? "OK" : capital(value)),
  );
  return h(
    "div.filters",
    filterBox("text", "Search any text", fields, "search"),
    h(
      "select",
      {
        name: "status",
        "aria-label": "Status",
        value: fields.status ?? "",
        onchange: setTo("status", String),
      },
      h("option", { value: "" }, "Any status"),
      options,
    ),
    filterBox("host", "Host", fields),
    filterBox("key", "Key", fields),
    timeBox("since", "From"),
    timeBox("before", "To"),
  );
}

function detail(run) {
  if (run.error) return h("span", { title: run.error }, firstLine(run.error));
  return h("code", run.key ?? run.payload ?? run.result);
}

const note = ({ count, attempt }) =>
  (count > 1 && h("small", ` × ${number(count)}`)) ||
  (attempt > 1 && h("small", ` attempt ${attempt}`));

function noRuns(found, fields) {
  if (found.cursor) {
    const reach = found.searched_to && h("p", `Searched back to ${moment(found.searched_to)}.`);
    return empty("No match so far", reach);
  }
  if (!FILTERS.some((name) => fields[name])) {
    return empty("No runs yet", h("p", "A run appears here as soon as it starts."));
  }
  const cleared = hrefWith(Object.fromEntries(FILTERS.map((name) => [name, null])));
  return empty("No run matches", h("a", { href: cleared }, "Clear the filters"));
}

export function runList(found, fields, hasJobs) {
  const columns = {
    Run: (run) => runLink(run.id),
    Job: hasJobs && ((run) => jobLink(run.job)),
    Status: (run) => [statusBadge(run.status), note(run)],
    Started: (run) => at(run.started ?? run.due),
    "Took.number": (run) => duration(took(run)),
    "Host.wide": (run) => run.host,
    "Detail.rest": detail,
  };
  const pages = [
    fields.cursor && h("a.button", { href: hrefWith({}) }, "Newest"),
    found.cursor && h("a.button", { href: hrefWith({ cursor: found.cursor }) }, "Older"),
  ];
  return [
    filterBar(fields),
    found.runs.length
      ? table(columns, found.runs, (run) => `${run.id} ${run.attempt} ${run.started}`)
      : noRuns(found, fields),
    pages.some(Boolean) && h("div.card-foot", h("span"), h("div.tools", pages)),
  ];
}

export const title = () => "Runs";

export const load = ({ fields }, get) => loadRuns(null, fields, get);

export const show = (found, { fields }) => [
  heading("Runs", { below: "Every attempt of every job, newest first." }),
  h("section.card", runList(found, fields, true)),
];
