// Talks to the server. Every address is relative, so the page works under a proxy's sub-path.
const PATIENCE_MS = 15000;

/** `status` is 0 if the server itself has not answered. */
export class ApiError extends Error {
  constructor(message, status, kind) {
    super(message);
    Object.assign(this, { status, kind });
  }
}

/** Leaves out what is empty, and repeats the name of a list. */
export function withQuery(path, fields = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(fields)) {
    for (const item of [value].flat()) if (item != null && item !== "") query.append(name, item);
  }
  return query.size ? `${path}${path.includes("?") ? "&" : "?"}${query}` : path;
}

/** A name can be "..", which no path can hold, so it travels in the query. */
export const jobPath = (job, rest = "") => withQuery(`jobs/-${rest}`, { job });

async function send(url, options) {
  const lost = () => new ApiError("The server did not answer.", 0);
  let response;
  let answer;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
    answer = await response.json();
  } catch {
    throw lost();
  }
  if (response.ok) return answer;
  throw answer?.error ? new ApiError(answer.error, response.status, answer.kind) : lost();
}

/** A refresh may be given an answer that another page has just had. */
export const get = (path, fields, isRefresh) =>
  send(withQuery(`api/${path}`, { ...fields, values: "text" }), {
    headers: isRefresh ? { "X-Evhost-Refresh": "1" } : {},
  });

/** `body` is JSON text, or fields. */
export const post = (path, body = {}) =>
  send(`api/${path}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: typeof body === "string" ? body : JSON.stringify(body),
  });
