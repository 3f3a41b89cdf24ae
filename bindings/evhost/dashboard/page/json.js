// JSON laid out and coloured from its text, since parsing would round large integers.
import { h } from "./dom.js";

const TOKEN = /"(?:[^"\\]+|\\.)*"(\s*:)?|[[{]\s*[\]}]|[[\]{},]|[^\s[\]{},"]+/g;
const MOST_COLOURED = 50000;
const DEEPEST_INDENT = 40;

export function jsonBlock(text) {
  if (text.length > MOST_COLOURED) return h("pre.code", { tabindex: 0 }, text);
  const pieces = [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  for (const [token, colon] of text.matchAll(TOKEN)) {
    if (token === "{" || token === "[") {
      depth += 1;
      pieces.push(token + newLine());
    } else if (token === "}" || token === "]") {
      depth -= 1;
      pieces.push(newLine() + token);
    } else if (token === ",") pieces.push(token + newLine());
    else if (colon) pieces.push(h("span.json-key", token), " ");
    else pieces.push(h(token[0] === '"' ? "span.json-text" : "span.json-value", token));
  }
  return h("pre.code", { tabindex: 0 }, pieces);
}
