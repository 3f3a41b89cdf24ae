// Each host: how its loop is doing, what it runs, and where its tasks wait.
import { h } from "./dom.js";
import { bytes, capital, duration, moment, number, plural, span } from "./format.js";
import { badge, callout, command, empty, facts, heading, jobLink, runLink } from "./parts.js";
import { now } from "./session.js";

const FIRST_WAIT = 0.05;
const SILENT_AFTER = 6;

// Hosts report only when they are asked, so silence counts from when this view began to ask.
let askingSince;

export const title = () => "Hosts";

export async function load(_, get, isRefresh) {
  if (!isRefresh) askingSince = now();
  const [{ hosts }, { runs }] = await Promise.all([
    get("hosts", { tasks: true, wait: isRefresh ? 0 : FIRST_WAIT }),
    get("queue", { limit: 200 }),
  ]);
  for (const host of hosts) {
    host.silent = now() - Math.max(host.reported ?? 0, askingSince) > SILENT_AFTER;
  }
  return { hosts, running: runs.filter(({ status }) => status === "running") };
}

function condition(host) {
  if (!host.alive)
    return badge(host.outcome === "died" ? "bad" : "idle", capital(host.outcome ?? "gone"));
  if (host.silent) return badge("warn", "Not answering");
  return host.scheduling ? badge("good", "Scheduling") : badge("idle", "Not scheduling");
}

/** Tasks that wait at the same place share a line. */
function taskList({ tasks = [], task_count: count }) {
  const groups = Map.groupBy(tasks, ({ kind, traceback }) => `${kind}\n${traceback}`);
  const line = ([key, group]) => {
    const [{ kind, where, traceback }] = group;
    const since = Math.min(...group.map((task) => task.since));
    return h(
      "details.task",
      { key },
      h(
        "summary",
        h("code", where ?? "–"),
        h("span.faint", group.length > 1 ? `${kind} × ${number(group.length)}` : kind),
        h("span.number", { title: `Since ${moment(since)}` }, span(Math.max(now() - since, 0))),
      ),
      h("pre.code", traceback),
    );
  };
  return h(
    "div",
    h("h3", "Tasks, and where they wait"),
    [...groups].map(line),
    !tasks.length && h("p.faint", "None is waiting."),
    count > tasks.length && h("p.faint", `${tasks.length} of ${number(count)} are listed.`),
  );
}

function work(host, running) {
  const own = running.filter((run) => run.host_id === host.id);
  const line = (run) =>
    h(
      "div.work",
      { key: run.id },
      h("span", runLink(run.id), " ", jobLink(run.job)),
      h("span.number", span(Math.max(now() - run.started, 0))),
    );
  return h(
    "div",
    h("h3", "Running"),
    own.map(line),
    !host.running && h("p.faint", "Nothing just now."),
    host.running > own.length &&
      h("p.faint", `${plural(host.running - own.length, "run")} not listed.`),
  );
}

const hostCard = (host, running) =>
  h(
    "section.card.host",
    { key: host.id },
    h(
      "div.card-head",
      h("div.title", h("h2", host.name), condition(host)),
      h("span.faint", `pid ${host.pid} on ${host.machine}`),
    ),
    host.alive
      ? [
          host.silent &&
            callout(
              "warn",
              "Something holds its loop",
              h("p", "Its log names the line. These figures are from its last report."),
            ),
          facts(
            ["Version", host.version ?? "–"],
            ["Up for", span(Math.max(now() - host.started, 0)), `since ${moment(host.started)}`],
            [
              "Loop lag",
              duration(host.lag),
              host.max_lag != null && `at most ${duration(host.max_lag)}`,
            ],
            [
              "Memory",
              bytes(host.memory),
              host.lua_memory != null && `${bytes(host.lua_memory)} in Lua`,
            ],
            [
              "Running",
              number(host.running),
              host.task_count != null && plural(host.task_count, "task"),
            ],
          ),
          h("div.pair", work(host, running), taskList(host)),
        ]
      : h(
          "div.card-foot",
          `It started ${moment(host.started)}${host.ended ? `, and ended ${moment(host.ended)}` : ""}.`,
        ),
  );

export const show = ({ hosts, running }) => [
  heading("Hosts", { below: "The processes that share this state." }),
  !hosts.some(({ alive }) => alive) &&
    h(
      "section.card",
      { key: "none" },
      empty(
        "No host is running",
        h("p", "Nothing runs until one is started:"),
        command("evhost SCRIPT"),
      ),
    ),
  hosts.map((host) => hostCard(host, running)),
];
