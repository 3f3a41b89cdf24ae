// A run's steps as a waterfall. Each opens to show its value or its error.
import * as actions from "./actions.js";
import { h } from "./dom.js";
import { duration, moment, relative } from "./format.js";
import { icon } from "./icons.js";
import { jsonBlock } from "./json.js";
import { button, runLink, toneOf } from "./parts.js";
import { mayAct, now } from "./session.js";

const MOST_STEPS = 300;

function inside(run, step) {
  const deadline = step.status === "waiting" && step.ready;
  return h(
    "div.step-body",
    h(
      "p",
      step.started ? `Began ${moment(step.started)}` : "Not asked for yet",
      step.attempt > 0 && `, in attempt ${step.attempt}`,
      deadline && `. ${step.kind === "sleep" ? "Wakes" : "Times out"} ${relative(deadline)}`,
      step.callee && [". Called run ", runLink(step.callee)],
      step.is_cut && ". Only the start of its value is shown",
      ".",
    ),
    step.error && h("pre.code.error", step.error),
    step.value != null && jsonBlock(step.value),
    mayAct() &&
      run.can_retry &&
      step.started &&
      button("retry", "Retry from this step", () => actions.retry(run, step.name)),
  );
}

export function waterfall(run) {
  const steps = run.steps.slice(-MOST_STEPS);
  const present = run.ended ? (run.attempts.at(-1)?.finished ?? now()) : now();
  const startOf = (step) => step.started ?? step.finished ?? present;
  const endOf = (step) => Math.max(step.finished ?? present, startOf(step));
  const from = Math.min(...steps.map(startOf));
  const whole = Math.max(...steps.map(endOf)) - from || 1;
  const row = (step) => {
    const tone = toneOf(step.status);
    const seconds = endOf(step) - startOf(step);
    const style = `left:${(99.5 * (startOf(step) - from)) / whole}%;width:${(99.5 * seconds) / whole}%`;
    return h(
      "details.step",
      { key: step.name },
      h(
        "summary",
        h(
          `span.${tone}`,
          { role: "img", "aria-label": step.status, title: step.status },
          icon(tone),
        ),
        h("span.step-name", step.name, step.kind !== "step" && h("small", step.kind)),
        h("span.track", h(`i.${tone}`, { class: step.kind !== "step" && "is-wait", style })),
        h("span.number", duration(seconds)),
      ),
      inside(run, step),
    );
  };
  const left = run.steps.length - steps.length;
  const marks = ["0", duration(whole / 2), duration(whole)].map((mark) => h("span", mark));
  return [
    h("div.step-axis", h("div.axis", marks)),
    steps.map(row),
    left > 0 && h("div.card-foot", `${left} earlier steps are not shown.`),
  ];
}
