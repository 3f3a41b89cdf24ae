import { h } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";
const PATHS = {
  good: `${RING}M5.3 8.2l1.9 1.9 3.5-3.9`,
  bad: `${RING}M5.9 5.9l4.2 4.2m0-4.2l-4.2 4.2`,
  warn: "M8 2l6.5 11.5h-13zM8 6.5v3m0 2v.1",
  busy: "M14.25 8A6.25 6.25 0 1 1 8 1.75",
  wait: `${RING}M8 4.8V8l2.2 1.4`,
  idle: `${RING}M5.5 8h5`,
  pause: "M5.5 3.5v9m5-9v9",
  play: "M4.5 2.8v10.4L13 8z",
  stop: "M4 4h8v8H4z",
  retry: "M2.5 2.5v3.3h3.3M2.8 5.8A5.6 5.6 0 1 1 2.5 9",
  backfill: "M2.5 3.5h11v10h-11zM2.5 6.5h11M5.5 2v2.5m5-2.5v2.5",
  send: "M14 2L7 9m7-7l-4.5 12L7 9 2 6.5z",
  download: "M8 2v8m-3.2-3L8 10.2 11.2 7M2.5 13.5h11",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zm3.3 7.8L14 14",
  auto: `${RING}M8 1.75v12.5M8 5l3.5-2M8 8.5l5.5-3.2M8 12l6-3.5`,
  light:
    "M8 5.3a2.7 2.7 0 1 0 0 5.4 2.7 2.7 0 0 0 0-5.4zM8 1.3v1.4m0 10.6v1.4M1.3 8h1.4m10.6 0h1.4M3.3 3.3l1 1m7.4 7.4l1 1m0-9.4l-1 1m-7.4 7.4l-1 1",
  dark: "M13.5 9.6A5.8 5.8 0 0 1 6.4 2.5a5.8 5.8 0 1 0 7.1 7.1z",
  leave: "M6.5 2.5h-4v11h4M10.5 5l3 3-3 3m3-3h-7",
};

export const icon = (name) =>
  h(
    `svg.icon.icon-${name}`,
    { viewBox: "0 0 16 16", "aria-hidden": "true" },
    h("path", { d: PATHS[name] }),
  );
