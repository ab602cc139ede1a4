// Asking for the token.

import { hasToken, useToken } from "./api.js";
import { el } from "./dom.js";

/** Shows the form, and resolves when a token has been given. @param {HTMLElement} main */
export function askForToken(main) {
  const input = Object.assign(document.createElement("input"), { id: "token", type: "password", required: true });
  const refusal = el("p.bad", hasToken() && "The controller refused this token. It is wrong, or has been revoked.");
  refusal.setAttribute("role", "alert");
  const form = el("form.row", el("label.row", "Token", input), el("button", "Open"));
  const help = el("p", "Give one from the controller's --history-token-file.");
  main.replaceChildren(el("h1", "A token is needed"), el("section", help, refusal, form));
  input.focus();
  return new Promise((resolve) => {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const token = input.value.trim();
      if (/^[!-~]+$/.test(token)) return resolve(useToken(token));
      refusal.textContent = "A token is one word of ASCII characters. Give it without its name.";
      input.select();
    });
  });
}
