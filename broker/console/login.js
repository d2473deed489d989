// The form for a node that asks who is calling.

import { call, setAuthorization, statusOf } from "./api.js";
import { h, note } from "./dom.js";
import { field, form } from "./forms.js";

/** @param {string} text */
const base64 = (text) => btoa(String.fromCharCode(...new TextEncoder().encode(text)));

/** @param {() => void} done */
export function loginView(done) {
  const user = h("input", { autocomplete: "username", autocapitalize: "off", spellcheck: "false" });
  const secret = h("input", { type: "password", autocomplete: "current-password", required: true });
  const fields = [
    field("User", user, "Leave it empty to sign in with a token."),
    field("Password or token", secret),
    !window.isSecureContext && note("This connection is not encrypted. Start the node with --http-tls."),
  ];
  async function submit() {
    setAuthorization(user.value ? `Basic ${base64(`${user.value}:${secret.value}`)}` : `Bearer ${secret.value.trim()}`);
    try {
      await call("topics", { query: { limit: 1 } });
    } catch (error) {
      setAuthorization("");
      throw statusOf(error) === 401 ? new Error("That user and password, or that token, is not valid.") : error;
    }
    done();
  }
  return h("div", { class: "card login stack" }, h("h1", {}, "Sign in"), form({ action: "Sign in", fields, submit }));
}
