// What is wrong, and then every job.
import * as actions from "./actions.js";
import { h } from "./dom.js";
import { capital, number, plural, span, zoneName } from "./format.js";
import { icon } from "./icons.js";
import {
  ago,
  button,
  command,
  empty,
  filterBox,
  healthOf,
  jobLink,
  recentStrip,
  runLink,
  segments,
} from "./parts.js";
import { href, hrefWith } from "./route.js";
import { scheduleInWords } from "./schedule.js";
import { mayAct, now } from "./session.js";
import { lane, timeAxis } from "./timeline.js";

const PAGE = 50;
const MOST_PROBLEMS = 5;
const SPANS = ["10m", "1h", "24h"];
const HEALTHS = {
  bad: "Need attention",
  waiting: "With a backlog",
  paused: "Paused",
  removed: "Removed",
};
const LONGEST_NAMES = 8000; // of one request's address

export const title = () => "Overview";

export async function load({ fields }, get) {
  const { search, health, offset, span = "24h" } = fields;
  const overview = await get("jobs", { search, health, offset, limit: PAGE });
  const batches = [];
  let room = 0;
  for (const { name } of overview.jobs) {
    room -= encodeURIComponent(name).length + "&jobs=".length;
    if (room < 0) {
      batches.push([]);
      room = LONGEST_NAMES;
    }
    batches.at(-1).push(name);
  }
  const timelines = await Promise.all(batches.map((jobs) => get("timeline", { jobs, span })));
  return { ...overview, timeline: timelines[0], lanes: timelines.flatMap(({ lanes }) => lanes) };
}

function verdict({ counts, hosts }) {
  if (!hosts) return [counts.bad ? "bad" : "warn", "The service is not running"];
  if (counts.bad) {
    return ["bad", `${plural(counts.bad, "job")} need${counts.bad === 1 ? "s" : ""} attention`];
  }
  return ["good", "All is well"];
}

function summary(data) {
  const { counts, hosts, problems, jobs } = data;
  const [tone, words] = verdict(data);
  const advice = !hosts && [" Start one with ", h("code", "evhost SCRIPT"), "."];
  const line = ({ job, text }) => {
    const last = jobs.find(({ name }) => name === job)?.last;
    const link = last && last.status !== "ok" && last.id && [" ", runLink(last.id)];
    return h(
      "li",
      job ? [jobLink(job), h("span", ` · ${capital(text)}`)] : h("span", text, advice),
      link,
    );
  };
  const figure = (value, label, address, style) =>
    h("a.figure", { href: address, class: value > 0 && style }, h("b", number(value)), label);
  const more = h(
    "a",
    { href: hrefWith({ health: "bad", search: null }) },
    "All that need attention",
  );
  return h(
    `section.summary.${tone}`,
    { key: "summary" },
    h(
      "div.verdict",
      h("h1", icon(tone), words),
      tone === "good" && h("p", "No job is failing, overdue or stuck."),
      h(
        "ul",
        problems.slice(0, MOST_PROBLEMS).map(line),
        problems.length > MOST_PROBLEMS && h("li", more),
      ),
    ),
    h(
      "div.figures",
      figure(counts.running, "running", href("runs", "", { status: "running" }), "busy"),
      figure(counts.waiting, "waiting", href("queue")),
      counts.failed > 0 &&
        figure(counts.failed, "to retry", href("runs", "", { status: "failed" }), "bad"),
      figure(hosts, hosts === 1 ? "host" : "hosts", href("hosts")),
    ),
  );
}

function nextRun(job) {
  if (job.paused)
    return ["Paused", job.paused_until && h("small", `${span(job.paused_until - now())} left`)];
  return job.next ? ago(job.next) : h("span.faint", job.retired ? "Removed" : "–");
}

function backlog({ running, waiting, failed }) {
  const part = (count, word, tone) => count > 0 && h(`span.${tone}`, `${number(count)} ${word}`);
  if (!(running || waiting || failed)) return h("span.faint", "–");
  return [
    part(running, "running", "busy"),
    part(waiting, "waiting", "wait"),
    part(failed, "failed", "bad"),
  ];
}

function jobTable({ jobs, timeline, lanes }) {
  const row = (job) => {
    const [tone, words, picture] = healthOf(job);
    const own = lanes.find((one) => one.job === job.name);
    return h(
      "tr",
      { key: job.name },
      h(
        "td.job",
        h(`span.${tone}`, { title: words, role: "img", "aria-label": words }, icon(picture)),
        h("div", jobLink(job.name), h("small", { title: job.cron }, scheduleInWords(job))),
      ),
      h("td.recent", recentStrip(job.recent)),
      h("td.next", nextRun(job)),
      h("td.backlog", backlog(job)),
      h("td.when", own && lane(timeline, own)),
    );
  };
  const titles = [
    h("th.job", "Job"),
    h("th.recent", "Recent"),
    h("th.next", "Next run"),
    h("th.backlog", "Backlog"),
  ];
  const head = h("tr", titles, h("th.when", { "aria-label": "Timeline" }, timeAxis(timeline)));
  return h("table.jobs", h("thead", head), h("tbody", jobs.map(row)));
}

function noJobs({ counts }) {
  if (counts.all) return empty("No job matches", h("a", { href: "#/" }, "Show all jobs"));
  const example = 'ev.job { name = "backup", cron = "0 3 * * *", command = "make backup" }';
  return empty(
    "No jobs yet",
    h("p", "Declare one in the script, and start or reload the service."),
    command(example),
  );
}

function pager({ total, jobs }, offset) {
  const link = (label, to) => h("a.button", { href: hrefWith({ offset: to || null }) }, label);
  return h(
    "div.card-foot",
    h("span", `${number(offset + 1)} to ${number(offset + jobs.length)} of ${number(total)}`),
    h(
      "div.tools",
      offset > 0 && link("Previous", Math.max(offset - PAGE, 0)),
      offset + PAGE < total && link("Next", offset + PAGE),
    ),
  );
}

function toolbar({ counts }, fields) {
  const healths = Object.entries(HEALTHS)
    .filter(([health]) => counts[health] > 0 || fields.health === health)
    .map(([health, label]) => [
      label,
      hrefWith({ health }),
      fields.health === health,
      health === "waiting" ? null : counts[health],
    ]);
  const spans = SPANS.map((one) => [
    `±${one}`,
    hrefWith({ span: one }),
    one === (fields.span ?? "24h"),
  ]);
  return h(
    "div.card-head",
    h(
      "div.tools",
      filterBox("search", "Search jobs", fields, "search"),
      segments("Health", [
        ["All", hrefWith({ health: null }), !fields.health, counts.all],
        ...healths,
      ]),
    ),
    h(
      "div.tools",
      segments(`Timeline, in ${zoneName()}`, spans),
      mayAct() &&
        counts.paused > 0 &&
        button("play", "Resume all", () => actions.resumeAll(counts.paused)),
      mayAct() && button("pause", "Pause all", () => actions.pause()),
    ),
  );
}

export const show = (data, { fields }) => [
  data.counts.all > 0 && summary(data),
  h(
    "section.card",
    { key: "jobs", "aria-label": "Jobs" },
    data.counts.all > 0 && toolbar(data, fields),
    data.jobs.length ? jobTable(data) : noJobs(data),
    data.total > PAGE && data.jobs.length > 0 && pager(data, Number(fields.offset ?? 0)),
  ),
];
