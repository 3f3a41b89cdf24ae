// Each view and its filters are in the address, after the "#".
import { withQuery } from "./api.js";

export function currentRoute() {
  const [, view, name, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)/s);
  const fields = Object.fromEntries(new URLSearchParams(query));
  try {
    return { view, name: decodeURIComponent(name), fields };
  } catch {
    return { view, name, fields };
  }
}

export const href = (view, name, fields) =>
  withQuery(`#/${view}${name ? `/${encodeURIComponent(name)}` : ""}`, fields);

/** This view with some fields changed, back on its first page unless they say otherwise. */
export function hrefWith(changes) {
  const { view, name, fields } = currentRoute();
  return href(view, name, { ...fields, cursor: null, offset: null, ...changes });
}

/** For typing, where each letter must not become a step of Back. */
export function replaceFields(changes) {
  location.replace(hrefWith(changes));
}
