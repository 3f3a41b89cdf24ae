// The output of one attempt, which follows it while it runs.
import { AnsiReader } from "./ansi.js";
import { withQuery } from "./api.js";
import { h, render } from "./dom.js";

const MOST_LINES = 5000;
const MOST_BYTES = 512 << 10;
const TAIL_LENGTH = 16384;
const TRACEBACK = /(stack traceback:(?:\n\t.*)+)(?:\nstack traceback:(?:\n\t.*)+)*\n?$/;
const RECONNECT_MS = 2000;
const NEAR_END_PX = 40;

export class Terminal {
  element = document.createElement("div");
  hasEnded = false;
  #reader = new AnsiReader();
  #tail = "";
  #source;
  #timer;

  constructor(id, { attempt, output_size: size = 0 }) {
    Object.assign(this, { id, attempt, position: Math.max(size - MOST_BYTES, 0) });
    this.isCut = this.position > 0;
    Object.assign(this.element, { className: "terminal", tabIndex: 0, role: "log" });
    this.element.setAttribute("aria-label", "Output");
    this.element.setAttribute("aria-live", "off");
    this.open();
  }

  open() {
    if (this.#source || this.hasEnded) return;
    const fields = { attempt: this.attempt, position: this.position, values: "json" };
    this.#source = new EventSource(withQuery(`api/runs/${this.id}/output`, fields));
    this.#source.onmessage = ({ data, lastEventId }) => {
      this.position = Number(lastEventId.split(":")[1]);
      this.#write(JSON.parse(data));
    };
    this.#source.addEventListener("end", () => {
      this.hasEnded = true;
      this.close();
      dispatchEvent(new Event("redraw"));
    });
    // A browser gives up by itself after an error status, as from a proxy during a restart.
    this.#source.onerror = () => {
      this.close();
      this.#timer = setTimeout(() => this.open(), RECONNECT_MS);
    };
  }

  close() {
    clearTimeout(this.#timer);
    this.#source?.close();
    this.#source = null;
  }

  /** An attempt that has raised an error ends its output with where that was. */
  get traceback() {
    return this.hasEnded && this.#tail.match(TRACEBACK)?.[1];
  }

  #write(text) {
    this.#tail = (this.#tail + text).slice(-TAIL_LENGTH);
    const box = this.element;
    const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END_PX;
    const lines = this.#reader.read(text);
    box.lastChild?.remove();
    for (const pieces of lines.slice(-MOST_LINES)) {
      const line = box.appendChild(document.createElement("div"));
      render(
        line,
        pieces.map(({ text, css }) => (css ? h("span", { style: css }, text) : text)),
      );
    }
    const excess = box.childElementCount - MOST_LINES;
    this.isCut ||= excess > 0 || lines.length > MOST_LINES;
    for (let i = 0; i < excess; i++) box.firstChild.remove();
    if (isAtEnd) box.scrollTop = box.scrollHeight;
  }
}
