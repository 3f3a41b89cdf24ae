// Terminal output as lines of styled text. Colours and carriage returns work as in a terminal; any
// other escape is dropped.
// biome-ignore-all lint/suspicious/noControlCharactersInRegex: they are what it looks for

const PIECE =
  /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|[\n\r]|[^\x00-\x08\x0a-\x1f\x7f]+/g;
const UNFINISHED = /\x1b(?:\[[0-?]{0,64}|\][^\x07\x1b\n]{0,2048}\x1b?|[ -/]?)$/;

const SWITCHES = {
  1: { bold: true },
  2: { dim: true },
  3: { italic: true },
  4: { underline: true },
  7: { inverse: true },
  22: { bold: false, dim: false },
  23: { italic: false },
  24: { underline: false },
  27: { inverse: false },
  39: { colour: null },
  49: { background: null },
};

function paletteColour(index) {
  if (index < 16) return `var(--ansi-${index})`;
  if (index > 231) return `rgb(${Array(3).fill(8 + 10 * (index - 232))})`;
  const levels = [36, 6, 1].map((size) => Math.floor((index - 16) / size) % 6);
  return `rgb(${levels.map((level) => level && 55 + 40 * level)})`;
}

function applyCodes(before, parameters) {
  let style = { ...before };
  // In the form with colons, an empty field stands for the colour space.
  const codes = parameters.replaceAll("::", ":").split(/[;:]/).map(Number);
  while (codes.length) {
    const code = codes.shift();
    const [tens, units] = [Math.floor(code / 10), code % 10];
    const part = tens === 3 || tens === 9 ? "colour" : "background";
    if (code === 0) style = {};
    else if (code in SWITCHES) Object.assign(style, SWITCHES[code]);
    else if (code === 38 || code === 48) {
      style[part] =
        codes.shift() === 5 ? paletteColour(codes.shift()) : `rgb(${codes.splice(0, 3)})`;
    } else if ([3, 4, 9, 10].includes(tens) && units < 8) {
      style[part] = paletteColour(units + (tens > 4 ? 8 : 0));
    }
  }
  return style;
}

function toCss({ colour, background, inverse, bold, dim, italic, underline }) {
  const [ink, paper] = inverse
    ? [background ?? "var(--terminal)", colour ?? "var(--ansi-7)"]
    : [colour, background];
  return [
    ink && `color:${ink}`,
    paper && `background:${paper}`,
    bold && "font-weight:700",
    dim && "opacity:.7",
    italic && "font-style:italic",
    underline && "text-decoration:underline",
  ]
    .filter(Boolean)
    .join(";");
}

export class AnsiReader {
  #style = {};
  #css = "";
  #held = "";
  #hasReturned = false;
  #line = [];

  /** The line that was open, and those that follow it. Each is a list of `{text, css}`. */
  read(chunk) {
    const text = this.#held + chunk;
    this.#held = text.match(UNFINISHED)?.[0] ?? "";
    const lines = [this.#line];
    for (const [piece, codes, last] of text
      .slice(0, text.length - this.#held.length)
      .matchAll(PIECE)) {
      if (last === "m") {
        this.#style = applyCodes(this.#style, codes);
        this.#css = toCss(this.#style);
      } else if (piece === "\n") {
        this.#line = [];
        lines.push(this.#line);
      } else if (piece === "\r") this.#hasReturned = true;
      else if (piece[0] !== "\x1b") {
        if (this.#hasReturned) this.#line.length = 0;
        this.#hasReturned = false;
        this.#line.push({ text: piece, css: this.#css });
      }
    }
    return lines;
  }
}
