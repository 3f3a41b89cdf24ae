// What the page knows of its visitor: the role, the server's clock, and the choices kept here.
function kept() {
  try {
    return JSON.parse(localStorage.getItem("evhost")) ?? {};
  } catch {
    return {}; // storage may be turned off
  }
}

export const session = { role: "reader", skew: 0 };
export const choices = { theme: "auto", zone: "local", ...kept() };

export const mayAct = () => session.role === "operator";

/** The server's time, in Unix seconds: the visitor's clock may be wrong. */
export const now = () => Date.now() / 1000 + session.skew;

export function choose(name, value) {
  choices[name] = value;
  dispatchEvent(new Event("redraw"));
  localStorage.setItem("evhost", JSON.stringify(choices));
}
