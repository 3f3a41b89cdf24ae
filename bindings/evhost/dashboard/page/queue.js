// The runs that have not ended, and what each waits for.
import { h } from "./dom.js";
import { capital, number, plural } from "./format.js";
import { ago, card, empty, heading, jobLink, runLink, statusBadge, table } from "./parts.js";

export function queueTable({ runs, total }, hasJobs) {
  const columns = {
    Run: (run) => runLink(run.id),
    Job: hasJobs && ((run) => jobLink(run.job)),
    Status: (run) => statusBadge(run.status),
    Since: (run) => ago(run.started ?? run.since),
    "Waits for": (run) => capital(run.waits_for ?? ""),
    "Detail.rest": (run) => h("code", run.key ?? run.payload),
  };
  return [
    table(columns, runs, (run) => run.id),
    total > runs.length && h("div.card-foot", `The first ${runs.length} of ${number(total)}`),
  ];
}

const INBOX = {
  Job: ({ job, known }) => (known ? jobLink(job) : job),
  "Rows.number": ({ count }) => number(count),
  "Waits for.rest": ({ known }) =>
    known ? "A host to take them" : "A script that declares this job",
};

export const title = () => "Queue";

export const load = (_, get) => get("queue", { limit: 100 });

export const show = (queue) => [
  heading("Queue", { below: `${plural(queue.total, "run")} in progress or waiting.` }),
  queue.inbox.length > 0 && card("Inbox", null, table(INBOX, queue.inbox)),
  h(
    "section.card",
    { key: "queue" },
    queue.runs.length
      ? queueTable(queue, true)
      : empty(
          "Nothing waits",
          h("p", "Runs show here from when they are enqueued until they end."),
        ),
  ),
];
