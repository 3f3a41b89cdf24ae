// One job: how it is doing, its charts, what waits, and its runs.
import * as actions from "./actions.js";
import { actionTable } from "./activity.js";
import { jobPath } from "./api.js";
import { durationChart, outcomeChart, outcomeLegend } from "./charts.js";
import { h } from "./dom.js";
import { capital, duration, moment, number, plural, span } from "./format.js";
import {
  ago,
  badge,
  button,
  callout,
  card,
  facts,
  heading,
  healthOf,
  runLink,
  toneOf,
} from "./parts.js";
import { queueTable } from "./queue.js";
import { loadRuns, runList } from "./runs.js";
import { scheduleInWords } from "./schedule.js";
import { mayAct } from "./session.js";

export const title = ({ name }) => name;

export async function load({ name, fields }, get) {
  const [job, chart, queue, { actions }, runs] = await Promise.all([
    get(jobPath(name)),
    get(jobPath(name, "/chart")),
    get("queue", { job: name, limit: 5 }),
    get("actions", { job: name, limit: 5 }),
    loadRuns(name, fields, get),
  ]);
  return { job, chart, queue, history: actions, runs };
}

function buttons(job, { points }) {
  const hasFailures = job.failed > 0 || points.some(({ status }) => toneOf(status) === "bad");
  const isRepeating = job.every || (job.cron && job.cron !== "@reboot");
  return [
    hasFailures && button("retry", "Retry all failed", () => actions.retryFailed(job)),
    isRepeating && button("backfill", "Backfill", () => actions.backfill(job)),
    job.paused
      ? button("play", "Resume", () => actions.resume(job))
      : button("pause", "Pause", () => actions.pause(job)),
    button("play", "Run now", () => actions.runNow(job), "primary"),
  ];
}

function remarks(job) {
  const last =
    job.last && toneOf(job.last.status) === "bad" && h("p", "See run ", runLink(job.last.id));
  const until = job.paused_until ? `until ${moment(job.paused_until)}` : "until it is resumed";
  const [first, ...others] = job.problems.map(capital);
  return [
    first &&
      callout(
        "bad",
        first,
        others.map((text) => h("p", text)),
        last,
      ),
    job.paused && callout("warn", `Paused ${until}`, h("p", job.pause_reason)),
    job.retired &&
      callout(
        "idle",
        "No script declares this job any more",
        h("p", h("code", "evhost forget"), " deletes its history."),
      ),
  ];
}

function figures(job, { points, median, p95 }) {
  const tones = points.map((point) => toneOf(point.status));
  const good = tones.filter((tone) => tone === "good").length;
  const ended = good + tones.filter((tone) => tone === "bad").length;
  const last = job.last?.started;
  return facts(
    ["Next run", ago(job.next), job.next && moment(job.next)],
    ["Last run", ago(last), last && moment(last)],
    [
      "Succeeded",
      ended ? `${Math.floor((1000 * good) / ended) / 10}%` : "–",
      ended > 0 && `of the last ${plural(ended, "attempt")}`,
    ],
    ["Median duration", duration(median), p95 != null && `95% within ${duration(p95)}`],
    [
      "Waiting",
      number(job.waiting),
      job.oldest_ready > 0 && `the oldest ready for ${span(job.oldest_ready)}`,
    ],
  );
}

export const show = ({ job, chart, queue, history, runs }, { fields }) => [
  heading(job.name, {
    before: h("a", { href: "#/" }, "Jobs"),
    beside: badge(...healthOf(job)),
    below: [scheduleInWords(job), job.cron && h("code", job.cron)],
    actions: mayAct() && !job.retired && buttons(job, chart),
  }),
  remarks(job),
  figures(job, chart),
  h(
    "div.pair",
    { key: "charts" },
    card("Durations", null, durationChart(chart)),
    card("Outcomes", outcomeLegend(chart), outcomeChart(chart)),
  ),
  job.waiting > 0 && card("Queue", null, queueTable(queue)),
  card("Runs", null, runList(runs, fields)),
  history.length > 0 && card("Activity", null, actionTable(history)),
];
