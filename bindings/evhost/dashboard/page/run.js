// One run: what it waits for, its error, steps, output, values, attempts and related runs.
import * as actions from "./actions.js";
import { actionTable } from "./activity.js";
import { withQuery } from "./api.js";
import { h } from "./dom.js";
import { capital, duration, moment } from "./format.js";
import { icon } from "./icons.js";
import { jsonBlock } from "./json.js";
import {
  ago,
  at,
  button,
  callout,
  card,
  empty,
  facts,
  firstLine,
  heading,
  jobLink,
  runLink,
  statusBadge,
  table,
  toneOf,
  took,
} from "./parts.js";
import { hrefWith } from "./route.js";
import { mayAct, now } from "./session.js";
import { waterfall } from "./steps.js";
import { Terminal } from "./terminal.js";

const SOURCES = {
  schedule: "Started by its schedule",
  manual: "Started by hand",
  enqueued: "Enqueued",
};

let terminal;

export const title = ({ name }) => `Run #${name}`;

export const load = ({ name }, get) => get(`runs/${encodeURIComponent(name)}`);

/** A browser has few connections to a server, so only a page that is looked at holds one. */
export function leave() {
  terminal?.close();
}

function buttons(run) {
  const awaited = run.steps.find(({ kind, status }) => kind === "receive" && status === "waiting");
  return [
    !run.ended &&
      button(
        "send",
        "Send a value",
        () => actions.sendValue(run, awaited?.name),
        awaited && "primary",
      ),
    run.can_cancel && button("stop", "Cancel", () => actions.cancel(run)),
    run.can_retry && button("retry", "Retry", () => actions.retry(run), "primary"),
  ];
}

function problem({ error, status }, traceback) {
  const [first, ...rest] = [error, traceback].filter(Boolean).join("\n").split("\n");
  const tone = toneOf(status) === "bad" ? "bad" : "warn";
  return callout(tone, first, rest.length > 0 && h("pre.code", { tabindex: 0 }, rest.join("\n")));
}

function output(run, attempt) {
  if (terminal?.id !== run.id || terminal.attempt !== attempt.attempt) {
    terminal?.close();
    terminal = new Terminal(run.id, attempt);
  }
  if (!document.hidden) terminal.open();
  const address = withQuery(`api/runs/${run.id}/output.txt`, { attempt: attempt.attempt });
  const isSilent = terminal.hasEnded && terminal.position === 0;
  const tools = [
    run.attempts.length > 1 && h("span.faint", `Attempt ${attempt.attempt}`),
    attempt.status === "running" && h("span.live.busy", "Following"),
    !isSilent && h("a.button", { href: address, download: true }, icon("download"), "Download"),
  ];
  return card(
    "Output",
    tools,
    isSilent
      ? empty(
          "It printed nothing",
          h(
            "p",
            "What a run gives to ",
            h("code", "run:log"),
            ", and what its command prints, shows here.",
          ),
        )
      : h("div", { keep: terminal.element }),
    terminal.isCut &&
      h("div.card-foot", "This is the end of the output. The download has all of it."),
  );
}

function attemptTable(attempts, chosen) {
  const link = ({ attempt }) =>
    h(
      "a",
      { href: hrefWith({ attempt }), "aria-current": attempt === chosen.attempt && "true" },
      `Attempt ${attempt}`,
    );
  const columns = {
    Attempt: link,
    Status: ({ status }) => statusBadge(status),
    Started: ({ started }) => at(started),
    "Took.number": (attempt) => duration(took(attempt)),
    "Host.wide": ({ host }) => host,
    "Error.rest": ({ error }) => h("span", { title: error }, firstLine(error)),
  };
  return table(columns, attempts);
}

function relatives({ callers, callees }) {
  const rows = [
    ...callers.map((other) => ({ ...other, relation: "Called by" })),
    ...callees.map((other) => ({ ...other, relation: "Calls" })),
  ];
  const columns = {
    Relation: ({ relation }) => relation,
    Run: ({ id }) => runLink(id),
    Job: ({ job }) => job && jobLink(job),
    Status: ({ status }) => status && statusBadge(status),
    "Step.rest": ({ step }) => step,
  };
  return rows.length > 0 && card("Related runs", null, table(columns, rows));
}

function figures(run, first) {
  const finished = run.ended ? run.attempts.at(-1)?.finished : null;
  return facts(
    ["Due", ago(run.due), moment(run.due)],
    ["Started", ago(first?.started), first && moment(first.started)],
    [run.ended ? "Took" : "So far", duration(first && (finished ?? now()) - first.started)],
    ["Host", run.host ?? "–"],
    run.key != null && ["Key", run.key],
    run.lock != null && ["Lock", run.lock],
    Boolean(run.priority) && ["Priority", run.priority],
  );
}

export function show(run, { fields }) {
  const attempts = run.attempts.filter(({ started }) => started);
  const asked = attempts.findLast(({ attempt }) => attempt === Number(fields.attempt));
  const chosen = asked ?? attempts.at(-1);
  const failure = [asked ?? run, chosen].find((one) => one?.error);
  const outputCard = chosen && output(run, chosen);
  const traceback = failure?.error === chosen?.error && chosen && terminal.traceback;
  const value = (label, text) => text != null && card(label, null, jsonBlock(text));
  const values = [value("Payload", run.payload), value("Result", run.result)].filter(Boolean);
  return [
    heading(`Run #${run.id}`, {
      before: [h("a", { href: "#/" }, "Jobs"), jobLink(run.job)],
      beside: statusBadge(run.status),
      below: SOURCES[run.source] ?? capital(run.source ?? ""),
      actions: mayAct() && buttons(run),
    }),
    run.waits_for &&
      callout(
        "wait",
        `Waits for ${run.waits_for}`,
        run.ready > now() && h("p", `Until ${moment(run.ready)}, which is `, ago(run.ready), "."),
      ),
    failure && problem(failure, traceback),
    figures(run, attempts[0]),
    run.steps.length > 0 && card("Steps", null, waterfall(run)),
    outputCard,
    values.length > 0 && h("div.pair", { key: "values" }, values),
    chosen && card("Attempts", null, attemptTable(attempts, chosen)),
    relatives(run),
    run.actions.length > 0 && card("Activity", null, actionTable(run.actions)),
  ];
}
