// What surrounds every view: the bar at the top, and word of a lost server.
import { h } from "./dom.js";
import { clock, localZone, zoneName } from "./format.js";
import { icon } from "./icons.js";
import { choices, choose, mayAct, session } from "./session.js";

const TABS = { "": "Overview", runs: "Runs", queue: "Queue", hosts: "Hosts", activity: "Activity" };
const NEXT_THEME = { auto: "dark", dark: "light", light: "auto" };

async function logOut() {
  await fetch("logout", { method: "POST" });
  location.reload();
}

export function topBar({ view }, isLost) {
  const current = view === "jobs" ? "" : view;
  const tab = ([name, label]) =>
    h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, label);
  const control = (label, onclick, content) =>
    h("button.plain", { type: "button", title: label, "aria-label": label, onclick }, content);
  const isUtc = choices.zone === "utc";
  const zoneLabel = `Times are in ${zoneName()}; show them in ${isUtc ? localZone : "UTC"}`;
  const themeLabel = `The theme is ${choices.theme}; change it to ${NEXT_THEME[choices.theme]}`;
  return h(
    "div",
    h(
      "a.brand",
      { href: "#/", title: session.namespace },
      h("img", { src: "page/icon.svg", alt: "" }),
      h("b", "evhost"),
      h("span", session.namespace?.split("/").at(-1)),
    ),
    h("nav.tabs", { "aria-label": "Views" }, Object.entries(TABS).map(tab)),
    h(
      "div.tools",
      session.version && !mayAct() && h("span.badge.idle", "Read only"),
      isLost ? h("span.live.bad", "Offline") : h("span.live.good", "Live"),
      control(zoneLabel, () => choose("zone", isUtc ? "local" : "utc"), zoneName()),
      control(themeLabel, () => choose("theme", NEXT_THEME[choices.theme]), icon(choices.theme)),
      control("Log out", logOut, icon("leave")),
    ),
  );
}

/** `shownSince` is when the data on the page was loaded, if there is any. */
export function connectionNotice(error, shownSince) {
  if (error.status === 401) {
    const again = h("button", { type: "button", onclick: () => location.reload() }, "Log in again");
    return h("p", icon("warn"), h("b", "You are logged out."), again);
  }
  return h(
    "p",
    icon("warn"),
    h("b", error.status ? "The state cannot be read." : "The server has been lost."),
    error.status > 0 && `(${error.message}) `,
    shownSince && `This is how things stood at ${clock(shownSince, true)} ${zoneName()}. `,
    "Trying again…",
  );
}
