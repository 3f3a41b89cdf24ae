// The record of actions: who asked for what, and when.
import { h } from "./dom.js";
import { capital } from "./format.js";
import { at, empty, heading, jobLink, runLink, table } from "./parts.js";

export const actionTable = (actions, hasJobs) =>
  table(
    {
      When: ({ time }) => at(time),
      Action: ({ action }) => capital(action),
      Job: hasJobs && (({ job }) => (job ? jobLink(job) : "All jobs")),
      Run: ({ id }) => id && runLink(id),
      Who: ({ who }) => who,
      "Detail.rest": ({ detail }) => h("span", { title: detail }, detail),
    },
    actions,
  );

export const title = () => "Activity";

export const load = (_, get) => get("actions", { limit: 200 });

export const show = ({ actions }) => [
  heading("Activity", { below: "What was asked for here, through the API and by commands." }),
  h(
    "section.card",
    actions.length
      ? actionTable(actions, true)
      : empty(
          "No actions yet",
          h("p", "Pausing a job, or cancelling or retrying a run, is recorded here."),
        ),
  ),
];
