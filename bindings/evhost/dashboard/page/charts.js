// A job's durations and outcomes, as bars.
import { h } from "./dom.js";
import { duration, moment, number, plural, span } from "./format.js";
import { empty, toneOf } from "./parts.js";
import { href } from "./route.js";

const MOST_BARS = 80;
const MOST_PERIODS = 36;
const PERIODS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 604800];
const STACK = ["good", "busy", "wait", "idle", "warn", "bad"];

/** The least round number, with a round half, that is not below `value`. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((digit) => digit * power >= value) ?? 10);
}

const percent = (part, whole) => `height:${(100 * part) / whole}%`;

const plot = (label, marks, bars, first, last) =>
  h(
    "div.chart",
    { role: "img", "aria-label": label },
    h(
      "div.scale",
      marks.map((mark) => h("span", mark)),
    ),
    h("div.bars", bars),
    h("div.axis", h("span", moment(first)), h("span", moment(last))),
  );

export function durationChart({ points, median }) {
  const shown = points.filter((point) => point.seconds != null).slice(-MOST_BARS);
  if (!shown.length) return empty("No durations yet", h("p", "They appear as runs end."));
  const longest = Math.max(...shown.map((point) => point.seconds), 0.001);
  const unit = [3600, 60].find((size) => longest >= size) ?? 1;
  const top = unit * roundUp(longest / unit);
  const bars = shown.map(({ id, status, started, seconds }) =>
    h(
      "a",
      {
        href: href("runs", id),
        tabindex: -1,
        title: `#${id} ${status}, ${duration(seconds)}\n${moment(started)}`,
      },
      h(`i.${toneOf(status)}`, { style: percent(seconds, top) }),
    ),
  );
  const label = `Durations of ${plural(shown.length, "attempt")}; the median is ${duration(median)}`;
  return plot(
    label,
    [duration(top), duration(top / 2), "0"],
    bars,
    shown[0].started,
    shown.at(-1).started,
  );
}

export function outcomeChart({ points }) {
  if (!points.length) return empty("No outcomes yet", h("p", "They appear as runs end."));
  const times = points.map((point) => point.finished);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const least = (last - first) / MOST_PERIODS;
  const period = PERIODS.find((size) => size >= least) ?? Math.ceil(least / 86400) * 86400;
  const start = Math.floor(first / period);
  const groups = Array.from({ length: Math.floor(last / period) - start + 1 }, () => []);
  for (const point of points)
    groups[Math.floor(point.finished / period) - start].push(point.status);
  const top = 2 * Math.ceil(roundUp(Math.max(...groups.map((group) => group.length))) / 2);
  const bars = groups.map((statuses, index) => {
    const counted = (test) => statuses.filter(test).length;
    const words = [...new Set(statuses)].map(
      (one) => `${counted((other) => other === one)} ${one}`,
    );
    const pieces = STACK.map((tone) => [tone, counted((status) => toneOf(status) === tone)]);
    return h(
      "span",
      {
        title: `${words.join(", ") || "No runs"}\n${span(period)} from ${moment((start + index) * period)}`,
      },
      pieces.map(([tone, count]) => count > 0 && h(`i.${tone}`, { style: percent(count, top) })),
    );
  });
  return plot(
    `Outcomes in each ${span(period)}`,
    [number(top), number(top / 2), "0"],
    bars,
    first,
    last,
  );
}

export const outcomeLegend = ({ counts }) =>
  Object.entries(counts).map(([status, count]) =>
    h("span.legend", h(`i.${toneOf(status)}`), `${number(count)} ${status}`),
  );
