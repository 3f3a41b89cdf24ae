// Views describe elements with `h`, and `render` changes only what differs, so a live update keeps
// focus, selection and scrolling. A string always becomes a text node.
const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

const flatten = (children) =>
  [children].flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** `name` may carry classes, as in "td.number". The attributes may be left out. */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const hasAttributes = rest[0]?.constructor === Object && !rest[0].tag;
  const attributes = hasAttributes ? { ...rest.shift() } : {};
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || null;
  return { tag, attributes, children: flatten(rest) };
}

function setAttribute(element, name, value) {
  if (name.startsWith("on")) element[name] = value;
  // The content security policy refuses the style attribute, but not the property.
  else if (name === "style") element.style.cssText = value ?? "";
  else if (value == null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}

function update(element, wanted) {
  const before = described.get(element)?.attributes ?? {};
  const { key: _, value, keep, ...attributes } = wanted.attributes;
  for (const name of Object.keys({ ...before, ...attributes })) {
    if (before[name] !== wanted.attributes[name] && name !== "value") {
      setAttribute(element, name, attributes[name]);
    }
  }
  described.set(element, wanted);
  render(element, keep ? [keep] : wanted.children);
  const isBeingEdited = element === document.activeElement && element.tagName !== "SELECT";
  if (value != null && value !== before.value && !isBeingEdited) element.value = value;
}

function fits(node, wanted) {
  if (wanted instanceof Node) return node === wanted;
  if (!wanted.tag) return node?.nodeType === Node.TEXT_NODE;
  const before = described.get(node);
  return before?.tag === wanted.tag && before.attributes.key === wanted.attributes.key;
}

function create(parent, wanted) {
  if (wanted instanceof Node) return wanted;
  if (!wanted.tag) return document.createTextNode("");
  const isSvg = wanted.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, wanted.tag) : document.createElement(wanted.tag);
}

/** An element with a `key` stays the same one wherever it moves. `keep` is a node to hold as it is. */
export function render(parent, children) {
  const wanted = flatten(children);
  const keys = new Set(wanted.map((child) => child.attributes?.key));
  const keyed = new Map();
  for (const node of [...parent.childNodes]) {
    const key = described.get(node)?.attributes.key;
    if (key != null && keys.has(key)) keyed.set(key, node);
    else if (key != null) node.remove();
  }
  let next = parent.firstChild;
  for (const child of wanted) {
    let node = keyed.get(child.attributes?.key) ?? next;
    if (!fits(node, child)) node = create(parent, child);
    if (node === next) next = next.nextSibling;
    else if (next && described.get(next)?.attributes.key == null) {
      const unwanted = next;
      next = next.nextSibling === node ? node.nextSibling : next.nextSibling;
      unwanted.replaceWith(node);
    } else parent.insertBefore(node, next);
    if (child.tag) update(node, child);
    else if (node !== child && node.data !== String(child)) node.data = child;
  }
  while (next) {
    const unwanted = next;
    next = next.nextSibling;
    unwanted.remove();
  }
}
