// Draws the page that the address names, and keeps it up to date.

import { ask, Refusal, useToken } from "./api.js";
import { clock, el, href, place, present, when, zone } from "./dom.js";
import { overview, pages, viewFor } from "./pages.js";

/** However busy the log is, the page is drawn no more often than this. */
const PAUSE = 1000;

/** @template {Element} T @param {string} selector @param {new () => T} type */
function find(selector, type) {
  const element = document.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${selector}`);
}

const main = find("main", HTMLElement);
const banner = find("#banner", HTMLElement);
const live = find("#live", HTMLButtonElement);
const [search, slider, moment] = ["#search", "#slider", "#moment"].map((id) => find(id, HTMLInputElement));

let drawing = new AbortController();
let historyStart = Date.now();
let isConnected = true;

function showClock() {
  const { at } = place();
  const time = Date.parse(at) || Date.now();
  if (document.activeElement !== moment) moment.value = clock(time).replace(" ", "T");
  if (document.activeElement !== slider) {
    slider.valueAsNumber = at ? (1000 * (time - historyStart)) / Math.max(1, Date.now() - historyStart) : 1000;
  }
  slider.setAttribute("aria-valuetext", at ? when(time) : "now");
  live.setAttribute("aria-pressed", String(!at));
  find("#zone", HTMLElement).textContent = zone(time);
  find("#home", HTMLAnchorElement).href = href({});
  const past = at ? `This is how things stood at ${when(time)}.` : "";
  const text = isConnected ? past : "The controller does not answer, so this may be out of date. Trying again.";
  if (banner.textContent !== text) banner.textContent = text;
}

function tokenForm() {
  const input = Object.assign(document.createElement("input"), { id: "token", type: "password", pattern: "[!-~]+" });
  const form = el("form.row", el("label.row", "Token", input), el("button", "Open"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    useToken(input.value);
    location.reload();
  });
  return [el("h1", "A token is needed"), el("section", "Give one from the controller's --history-token-file.", form)];
}

/** Replaces the page, and keeps the keyboard's place in it. @param {import("./dom.js").Child[]} children */
function replace(children) {
  const next = el("main", ...present(children));
  if (next.innerHTML === main.innerHTML) return;
  const focused = document.activeElement;
  const twins = () => [...main.querySelectorAll("a")].filter((anchor) => anchor.hash === hash);
  const hash = focused instanceof HTMLAnchorElement && main.contains(focused) ? focused.hash : null;
  const index = focused instanceof HTMLAnchorElement ? twins().indexOf(focused) : -1;
  main.replaceChildren(...next.childNodes);
  if (hash !== null) (twins()[index] ?? main).focus({ preventScroll: true });
}

/** Says whether the page now shows an answer. */
async function draw() {
  drawing.abort();
  drawing = new AbortController();
  const { signal } = drawing;
  const view = place();
  const field = Object.keys(pages).find((name) => name in view);
  document.title = field ? `${view[field]} · Berth` : "Berth";
  showClock();
  try {
    replace(await (field ? pages[field](view[field], view.at, signal) : overview("", view.at, signal)));
    return true;
  } catch (error) {
    if (signal.aborted) return true;
    const message = error instanceof Error ? error.message : String(error);
    const needsToken = error instanceof Refusal && error.status === 401;
    replace(needsToken ? tokenForm() : [el("h1", "No answer"), el("section.error", message)]);
    return error instanceof Refusal && error.status < 500;
  }
}

async function follow() {
  /** @type {number | undefined} */
  let known;
  let isDrawn = false;
  for (;;) {
    try {
      if (known === undefined) historyStart = Date.parse((await ask("extent", {})).complete_from.time);
      const { head } = await ask("head", { known });
      isConnected = true;
      // The past does not change, and someone who is selecting text would lose it.
      const isBusy = document.hidden || getSelection()?.type === "Range";
      if (!isDrawn || !(place().at || isBusy)) isDrawn = await draw();
      if (isDrawn && !isBusy) known = head;
    } catch (error) {
      if (error instanceof Refusal && error.status === 401) return replace(tokenForm());
      [isConnected, known] = [false, undefined];
    }
    showClock();
    await new Promise((resume) => setTimeout(resume, PAUSE));
  }
}

/** @param {?number} time */
function travel(time) {
  const isPast = time !== null && time < Date.now();
  location.hash = href({ ...place(), at: isPast ? new Date(time).toISOString() : null });
}

const sliderTime = () => historyStart + ((Date.now() - historyStart) * slider.valueAsNumber) / 1000;
slider.addEventListener("input", () => {
  moment.value = clock(sliderTime()).replace(" ", "T");
});
slider.addEventListener("change", () => travel(slider.value === slider.max ? null : sliderTime()));
moment.addEventListener("change", () => moment.value && travel(Date.parse(moment.value)));
live.addEventListener("click", () => travel(null));
find("#clock", HTMLFormElement).addEventListener("submit", (event) => event.preventDefault());
find("#find", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = href(viewFor(search.value.trim()));
  main.focus({ preventScroll: true });
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && (event.target === slider || !(event.target instanceof HTMLInputElement))) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});
addEventListener("hashchange", async () => {
  const title = document.title;
  await draw();
  if (document.title === title) return;
  scrollTo(0, 0);
  if (!(document.activeElement instanceof HTMLInputElement)) main.focus({ preventScroll: true });
});
follow();
