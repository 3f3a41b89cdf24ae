// Questions that the visitor must answer, and notices that go by themselves.
import { h, render } from "./dom.js";
import { icon } from "./icons.js";

const NOTICE_MS = 5000;

export function notify(text, tone = "good") {
  const notice = document.createElement("div");
  notice.className = `notice ${tone}`;
  render(notice, [icon(tone), text]);
  document.getElementById("notices").append(notice);
  setTimeout(() => notice.remove(), NOTICE_MS);
}

addEventListener("hashchange", () => {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
});

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));

/**
 * Shows a form, and calls `submit` with its values. If that fails, the form stays and says why.
 * `submit` may return a notice.
 */
export function ask({ title, text, fields, confirm, isRisky, submit }) {
  const dialog = document.createElement("dialog");
  let isBusy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    try {
      const notice = await submit(Object.fromEntries(new FormData(event.target)));
      dialog.close();
      if (notice) notify(notice);
      dispatchEvent(new Event("refresh"));
    } catch (error) {
      const doubt = error.status === 0 ? " It may or may not have been done." : "";
      draw(error.message + doubt);
    }
    isBusy = false;
  }

  function draw(problem) {
    const buttons = h(
      "div.tools",
      h("button", { type: "button", onclick: () => dialog.close() }, "Close"),
      h(isRisky ? "button.danger" : "button.primary", { type: "submit" }, confirm),
    );
    const complaint = h("p.complaint", { role: "alert" }, problem);
    render(
      dialog,
      h("form", { onsubmit }, h("h2", title), h("p", text), fields, complaint, buttons),
    );
  }

  draw();
  dialog.setAttribute("aria-label", title);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}
