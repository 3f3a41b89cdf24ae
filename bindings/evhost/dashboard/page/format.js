// Numbers, durations and times in words.
import { choices, now } from "./session.js";

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];
const LAST_DATE = 8.64e12;

export const number = (value) => value.toLocaleString("en-US");

export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** The two largest units, as in "2h 5m". */
export function span(seconds) {
  const whole = Math.round(seconds);
  const at = UNITS.findIndex(([, size]) => whole >= size);
  if (at < 0) return "0s";
  const [[name, size], smaller] = UNITS.slice(at);
  const rest = smaller && whole < 100 * size ? Math.floor((whole % size) / smaller[1]) : 0;
  return `${Math.floor(whole / size)}${name}${rest ? ` ${rest}${smaller[0]}` : ""}`;
}

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 0.0001) return "<0.1 ms";
  if (seconds < 0.01) return `${Number((seconds * 1000).toFixed(1))} ms`;
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 59.95 ? `${Number(seconds.toFixed(1))} s` : span(seconds);
}

export function relative(time) {
  const ahead = time - now();
  if (Math.abs(ahead) < 1) return "now";
  return ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
}

export function bytes(count) {
  if (count == null) return "–";
  const power = Math.min(Math.floor(Math.log2(count || 1) / 10), 3);
  return `${Number((count / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

export const localZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const shownZone = () => (choices.zone === "utc" ? "UTC" : localZone);

const formats = new Map();

function partsOf(time, timeZone) {
  if (!formats.has(timeZone)) {
    const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
    const day = {
      weekday: "short",
      year: "numeric",
      month: "short",
      day: "numeric",
      timeZoneName: "short",
    };
    formats.set(timeZone, new Intl.DateTimeFormat("en-US", { timeZone, ...day, ...clock }));
  }
  const date = new Date(Math.max(-LAST_DATE, Math.min(time, LAST_DATE)) * 1000);
  const parts = formats.get(timeZone).formatToParts(date);
  return Object.fromEntries(parts.map(({ type, value }) => [type, value]));
}

export function clock(time, withSeconds) {
  const { hour, minute, second } = partsOf(time, shownZone());
  return `${hour}:${minute}${withSeconds ? `:${second}` : ""}`;
}

export const weekday = (time) => partsOf(time, shownZone()).weekday;

export const zoneName = () => partsOf(now(), shownZone()).timeZoneName;

/** As in "4 Jan 15:04:05 UTC", with the year if that is not this one. */
export function moment(time) {
  const { year, month, day, hour, minute, second, timeZoneName } = partsOf(time, shownZone());
  const shownYear = year === partsOf(now(), shownZone()).year ? "" : ` ${year}`;
  return `${day} ${month}${shownYear} ${hour}:${minute}:${second} ${timeZoneName}`;
}

/** Between Unix times and the text of a date-time field, which is in the zone that is shown. */
export const fromField = (text) =>
  text ? new Date(choices.zone === "utc" ? `${text}Z` : text) / 1000 : null;

export function toField(time) {
  const date = new Date(time * 1000);
  if (Number.isNaN(date.getTime())) return "";
  const offset = choices.zone === "utc" ? 0 : date.getTimezoneOffset() * 60000;
  return new Date(date - offset).toISOString().slice(0, 16);
}
