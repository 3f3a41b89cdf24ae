// A lane for each job: its runs before now, and its occurrences after.
import { h } from "./dom.js";
import { clock, duration, moment, weekday } from "./format.js";
import { toneOf, took } from "./parts.js";
import { href } from "./route.js";
import { now } from "./session.js";

const WIDTH = 1000;
const HEIGHTS = {
  good: [8, 20],
  idle: [10, 18],
  wait: [10, 18],
  warn: [6, 22],
  busy: [6, 22],
  bad: [3, 25],
};
const REACH_PX = 8;

const scaleOf =
  ({ from, to }) =>
  (time) =>
    Math.max(0, Math.min((WIDTH * (time - from)) / (to - from), WIDTH));

export function timeAxis({ from, to }) {
  const labels = [0, 1, 2, 3, 4].map((quarter) => {
    const time = from + ((to - from) * quarter) / 4;
    const day = to - from > 86400 && quarter % 4 === 0 && `${weekday(time)} `;
    return quarter === 2 ? h("b", "now") : h("span", { title: moment(time) }, day, clock(time));
  });
  return h("div.axis", labels);
}

/** A rectangle of no width still shows, by its outline. */
const box = (left, right, [top, bottom]) =>
  `M${left.toFixed(1)} ${top}H${right.toFixed(1)}V${bottom}H${left.toFixed(1)}Z`;

function nearest(event, items, x) {
  const { left, width } = event.currentTarget.getBoundingClientRect();
  const pointer = ((event.clientX - left) * WIDTH) / width;
  const distance = ({ from, to }) => Math.max(x(from) - pointer, pointer - x(to), 0);
  const near = items.filter((item) => distance(item) < (REACH_PX * WIDTH) / width);
  return near.sort((a, b) => distance(a) - distance(b))[0];
}

function describe({ run, from }) {
  if (!run) return `Due ${moment(from)}`;
  return `#${run.id} ${run.status}, ${moment(from)}${run.started ? `, ${duration(took(run))}` : ""}`;
}

export function lane(span, { past, coming, earlier, later }) {
  const x = scaleOf(span);
  const runs = past.map((run) => ({
    run,
    from: run.started ?? run.finished,
    to: run.finished ?? now(),
  }));
  const items = [...runs, ...coming.map((time) => ({ from: time, to: time }))];
  const path = (name, parts, height) =>
    parts.length > 0 &&
    h("path", {
      class: name,
      d: parts.map(({ from, to }) => box(x(from), x(to), height)).join(""),
    });
  // A run is a pale bar for as long as it took, with a mark at its end.
  const marks = Object.entries(HEIGHTS).map(([tone, height]) => {
    const own = runs.filter(({ run }) => toneOf(run.status) === tone);
    const ends = own.map(({ to }) => ({ from: to, to }));
    return [path(`pale ${tone}`, own, HEIGHTS.good), path(tone, ends, height)];
  });
  function onmousemove(event) {
    const item = nearest(event, items, x);
    event.currentTarget.title = item ? describe(item) : "";
    event.currentTarget.style.cursor = item?.run ? "pointer" : "";
  }
  function onclick(event) {
    const id = nearest(event, items, x)?.run?.id;
    if (id) location.hash = href("runs", id);
  }
  // Where one kind of run is too frequent to list, a band in its colour stands for the older ones.
  const lastUnlisted = past.find((run) => run.finished === earlier?.to);
  const bad = past.filter((run) => toneOf(run.status) === "bad").length;
  const label = `${past.length} runs shown, of which ${bad} failed; ${coming.length + (later?.count ?? 0)} to come`;
  return h(
    "div.lane",
    { onmousemove, onclick, role: "img", "aria-label": label },
    h(
      "svg",
      { viewBox: `0 0 ${WIDTH} 28`, preserveAspectRatio: "none" },
      earlier && path(`pale ${toneOf(lastUnlisted?.status)}`, [earlier], HEIGHTS.good),
      path("coming", [...items.slice(runs.length), ...(later ? [later] : [])], HEIGHTS.idle),
      marks.map(([bars]) => bars),
      marks.map(([, ends]) => ends),
    ),
  );
}
