// What an operator can do. Each asks first, except for resuming one job.
import { jobPath, post, withQuery } from "./api.js";
import { ask, field, notify } from "./dialog.js";
import { h } from "./dom.js";
import { fromField, moment, plural, toField, zoneName } from "./format.js";
import { href } from "./route.js";
import { now } from "./session.js";

const PAUSES = {
  "15m": "15 minutes",
  "1h": "1 hour",
  "8h": "8 hours",
  "1d": "1 day",
  "": "Until it is resumed",
};

const jsonBox = (name, placeholder, required) =>
  h("textarea", { name, placeholder, required, rows: 6, spellcheck: "false" });

export const runNow = (job) =>
  ask({
    title: `Run ${job.name} now`,
    text: job.paused
      ? "The job is paused, so the run waits until it is resumed."
      : "The run starts as soon as a host has room for it.",
    fields: field("Payload", jsonBox("payload", '{"order": 42}'), "JSON, or nothing."),
    confirm: "Run",
    async submit({ payload }) {
      const { id } = await post(jobPath(job.name, "/runs"), payload);
      location.hash = href("runs", id);
      return `Added run #${id}.`;
    },
  });

/** With no job, all of them. */
export function pause(job) {
  const options = Object.entries(PAUSES).map(([value, text]) => h("option", { value }, text));
  ask({
    title: job ? `Pause ${job.name}` : "Pause every job",
    text: "Runs in progress go on. Enqueued runs wait, and scheduled ones are left out.",
    fields: [
      field("For", h("select", { name: "duration", value: "1h" }, options)),
      field("Reason", h("input", { name: "reason", placeholder: "Optional; others will see it" })),
    ],
    confirm: "Pause",
    isRisky: !job,
    async submit({ duration, reason }) {
      const fields = { duration: duration || null, reason: reason || null };
      const { paused_until: until } = await post(
        job ? jobPath(job.name, "/pause") : "pause",
        fields,
      );
      return until ? `Paused until ${moment(until)}.` : "Paused.";
    },
  });
}

/** An action that asks nothing first. It may return a notice. */
async function directly(action) {
  try {
    const notice = await action();
    if (notice) notify(notice);
  } catch (error) {
    notify(error.message, "bad");
  }
  dispatchEvent(new Event("refresh"));
}

export const resume = (job) =>
  directly(() => post(jobPath(job.name, "/resume")).then(() => "Resumed."));

/** An action with nothing to fill in. `done` puts its answer into words. */
function confirmThen(question, path, body, done) {
  ask({ ...question, submit: async () => done(await post(path, body)) });
}

export const resumeAll = (count) =>
  confirmThen(
    {
      title: `Resume ${plural(count, "job")}?`,
      text: "That includes those that were paused one by one.",
      confirm: "Resume",
    },
    "resume",
    {},
    () => "Resumed.",
  );

export function backfill(job) {
  const timeBox = (name, time) =>
    h("input", { type: "datetime-local", name, required: true, value: toField(time) });
  const path = jobPath(job.name, "/backfill");
  ask({
    title: `Backfill ${job.name}`,
    text: "Adds a run for each occurrence in a span, whether or not it has run before.",
    fields: [
      field(`From (${zoneName()})`, timeBox("from", now() - 86400)),
      field(`To (${zoneName()})`, timeBox("to", now())),
    ],
    confirm: "Count the runs",
    async submit({ from, to }) {
      const span = { from: fromField(from), to: fromField(to) };
      const { count, first, last } = await post(path, { ...span, dry_run: true });
      if (!count) throw new Error("The job has no occurrence in that span.");
      const runs = plural(count, "run");
      const text = `The first is for ${moment(first)}, and the last for ${moment(last)}.`;
      const question = { title: `Add ${runs}?`, text, confirm: `Add ${runs}`, isRisky: true };
      confirmThen(question, path, span, (added) => `Added ${plural(added.count, "run")}.`);
    },
  });
}

export const retryFailed = (job) =>
  directly(async () => {
    const path = jobPath(job.name, "/retry");
    const count = (await post(path, { dry_run: true })).ids.length;
    if (!count) return "No run of this job has ended in failure.";
    const title = `Retry ${plural(count, "failed run")}?`;
    const text = `Each run of ${job.name} goes on after its last saved step.`;
    confirmThen({ title, text, confirm: "Retry", isRisky: true }, path, {}, ({ ids, refused }) => {
      const rest = refused.length ? ` ${refused.length} could not be: ${refused[0].problem}` : "";
      return `Retrying ${plural(ids.length, "run")}.${rest}`;
    });
  });

export const cancel = (run) =>
  confirmThen(
    {
      title: `Cancel run #${run.id}?`,
      text: "It stops where it is and gets no retry. Runs that it has called are cancelled too.",
      confirm: "Cancel the run",
      isRisky: true,
    },
    `runs/${run.id}/cancel`,
    {},
    () => "Cancelled.",
  );

export const retry = (run, from) =>
  confirmThen(
    {
      title: from ? `Retry run #${run.id} from ${from}?` : `Retry run #${run.id}?`,
      text: from
        ? "That step and all later ones run again."
        : "Steps that were saved do not run again.",
      confirm: "Retry",
      isRisky: true,
    },
    `runs/${run.id}/retry`,
    { from },
    () => "Retrying.",
  );

export const sendValue = (run, name) =>
  ask({
    title: `Send a value to run #${run.id}`,
    text: "A name takes one value, which cannot be changed afterwards.",
    fields: [
      field("Name", h("input", { name: "name", required: true, value: name })),
      field("Value", jsonBox("value", "true", true), 'JSON, so text goes in "quotes".'),
    ],
    confirm: "Send",
    async submit(values) {
      await post(withQuery(`runs/${run.id}/values/-`, { name: values.name }), values.value);
      return "Sent.";
    },
  });
