// A job's schedule in plain language. A cron expression that has no short, exact wording is shown
// as it is.
import { capital, moment, plural } from "./format.js";

const DAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split(" ");
const MONTHS =
  " January February March April May June July August September October November December".split(
    " ",
  );
const UNITS = { day: 86400, hour: 3600, minute: 60, second: 1, millisecond: 0.001 };
const NICKNAMES = {
  "@hourly": "0 * * * *",
  "@daily": "0 0 * * *",
  "@midnight": "0 0 * * *",
  "@weekly": "0 0 * * 0",
  "@monthly": "0 0 1 * *",
  "@yearly": "0 0 1 1 *",
  "@annually": "0 0 1 1 *",
};
const MOST_TIMES = 4;

class NoWords extends Error {}

function giveUp() {
  throw new NoWords();
}

const list = (items) => new Intl.ListFormat("en-GB").format(items);
const two = (value) => String(value).padStart(2, "0");
const isAll = (field) => /^[*?](\/1)?$/.test(field);
const numbers = (field) =>
  /^\d+(,\d+)*$/.test(field) && [...new Set(field.split(",").map(Number))].sort((a, b) => a - b);

function ordinal(value) {
  const endings = { one: "st", two: "nd", few: "rd", other: "th" };
  return value + endings[new Intl.PluralRules("en", { type: "ordinal" }).select(Number(value))];
}

function every(seconds) {
  const isWhole = (count) => count >= 1 && Math.abs(count - Math.round(count)) < 1e-9;
  const [unit, size] = Object.entries(UNITS).find(([, size]) => isWhole(seconds / size)) ?? [];
  const count = Math.round(seconds / size);
  if (!unit) return `every ${seconds} seconds`;
  return count === 1 ? `every ${unit}` : `every ${plural(count, unit)}`;
}

/** A step starts again with each hour or day, so it is an interval only if it divides that. */
function interval(field, size, unit) {
  const step = isAll(field) ? 1 : Number(field.match(/^(?:\*|0)\/(\d+)$/)?.[1]);
  return size % step === 0 && every(step * UNITS[unit]);
}

/** The values of a field of seconds, minutes or hours. */
function expand(field, size) {
  const [, first, step] = field.match(/^(\*|\d+)\/(\d+)$/) ?? [];
  if (!step) return numbers(field);
  const start = Number(first) || 0;
  return Array.from({ length: Math.ceil((size - start) / step) }, (_, i) => start + i * step);
}

function hoursOf(hour) {
  if (isAll(hour)) return "";
  const [, from, to = from] = hour.match(/^(\d+)(?:-(\d+))?$/) ?? giveUp();
  return ` from ${two(from)}:00 to ${two(to)}:59`;
}

function timeOfDay(second, minute, hour) {
  const [seconds, minutes, hours] = [numbers(second), expand(minute, 60), expand(hour, 24)];
  if (seconds.length !== 1) {
    return ((isAll(minute) && interval(second, 60, "second")) || giveUp()) + hoursOf(hour);
  }
  const tail = seconds[0] ? `:${two(seconds[0])}` : "";
  if (minutes && hours && minutes.length * hours.length <= MOST_TIMES) {
    return `at ${list(hours.flatMap((h) => minutes.map((m) => `${two(h)}:${two(m)}${tail}`)))}`;
  }
  if (tail) giveUp();
  if (interval(minute, 60, "minute")) return interval(minute, 60, "minute") + hoursOf(hour);
  if (!minutes || minutes.length > MOST_TIMES) giveUp();
  const past = minutes.join() === "0" ? "" : ` at ${list(minutes.map((m) => `:${two(m)}`))}`;
  if (interval(hour, 24, "hour")) return interval(hour, 24, "hour") + past;
  const [, from, to] = (minutes.length === 1 && hour.match(/^(\d+)-(\d+)$/)) || giveUp();
  return `every hour from ${two(from)}:${two(minutes[0])} to ${two(to)}:${two(minutes[0])}`;
}

function nameIn(names, word) {
  const isNamed = (name) => /^[a-z]{3,}$/.test(word) && name.toLowerCase().startsWith(word);
  return (/^\d+$/.test(word) ? names[Number(word)] : names.find(isNamed)) || giveUp();
}

const listOf = (field, say) =>
  list(field.split(",").map((item) => item.split("-").map(say).join(" to ")));

function weekdays(field) {
  const [, day, nth] = field.match(/^(\w+?)(?:#(\d)|#?l)$/) ?? [];
  if (day) return `the ${nth ? ordinal(nth) : "last"} ${nameIn(DAYS, day)} of the month`;
  const text = listOf(field, (word) => nameIn(DAYS, word));
  if (text === "Monday to Friday") return "weekdays";
  return text.includes(" to ") ? text : text.replaceAll("day", "days");
}

function daysOfMonth(field) {
  if (field === "l" || field === "lw") return `the last ${field === "l" ? "day" : "weekday"}`;
  return `the ${listOf(field, (word) => (/^\d+$/.test(word) ? ordinal(Number(word)) : giveUp()))}`;
}

function dates(day, month, weekday) {
  const months = isAll(month) ? "" : listOf(month, (word) => nameIn(MONTHS, word));
  const inMonths = months && ` in ${months}`;
  if (isAll(day)) return (isAll(weekday) ? "" : ` on ${weekdays(weekday)}`) + inMonths;
  if (isAll(weekday)) return ` on ${daysOfMonth(day)} of ${months || "the month"}`;
  return ` on ${daysOfMonth(day)} and on ${weekdays(weekday)}${inMonths}`;
}

function cronInWords(expression) {
  const text = expression.trim().toLowerCase();
  const fields = (NICKNAMES[text] ?? text).split(/\s+/);
  if (fields.length < 5) giveUp();
  const [second, minute, hour, day, month, weekday, year = "*"] =
    fields.length === 5 ? ["0", ...fields] : fields;
  const time = timeOfDay(second, minute, hour);
  const years = isAll(year) ? "" : ` in ${listOf(year, (word) => Number(word) || giveUp())}`;
  const days = dates(day, month, weekday) + years;
  const isDaily = time.startsWith("at") && isAll(day) && isAll(weekday);
  return (isDaily ? `every day ${time}` : time) + days;
}

export function scheduleInWords(job) {
  if (job.every) return capital(every(job.every));
  if (job.at != null) return `Once, at ${moment(job.at)}`;
  if (!job.cron) return "On demand";
  if (job.cron === "@reboot") return "When the service starts";
  try {
    const words = cronInWords(job.cron);
    return capital(
      /^every (\d+ )?(second|minute)s?$/.test(words) ? words : `${words} (${job.zone})`,
    );
  } catch (error) {
    if (!(error instanceof NoWords)) throw error;
    return `Cron ${job.cron} (${job.zone})`;
  }
}
