// The header: the search box, and the controls that choose the moment.

import { clock, find, href, place, when, zone } from "./dom.js";
import { go } from "./navigation.js";
import { viewFor } from "./pages.js";

/** A date is typed a digit at a time, and each digit makes another date. */
const TYPING_PAUSE = 600;

const main = find("main", HTMLElement);
const live = find("#live", HTMLButtonElement);
const [search, slider, date] = ["#search", "#slider", "#moment"].map((id) => find(id, HTMLInputElement));

let historyStart = Date.now();
let typing = 0;
/** The last moment that a control chose, while it has the focus. @type {?{control: Element, at: ?string}} */
let edit = null;

/** @param {import("./api.js").Answers["extent"]} extent */
export function setHistoryStart(extent) {
  historyStart = Date.parse(extent.complete_from.time);
}

/** A control that is in use keeps its value. @param {?number} moment null for the present */
export function showMoment(moment) {
  const time = moment ?? Date.now();
  if (document.activeElement !== date) date.value = clock(time).replace(" ", "T");
  if (document.activeElement !== slider) {
    const share = moment === null ? 1 : (time - historyStart) / Math.max(1, Date.now() - historyStart);
    slider.valueAsNumber = Number(slider.max) * share;
  }
  slider.setAttribute("aria-valuetext", moment === null ? "now" : when(time));
  live.setAttribute("aria-pressed", String(document.body.dataset.state === "live"));
  find("#zone", HTMLElement).textContent = zone(time);
  find("#home", HTMLAnchorElement).href = href({});
}

/** After Back, or a link, the controls show the new address and not what was typed into them. */
export function followAddress() {
  const view = place();
  if (edit?.at === (view.at ?? null)) return;
  clearTimeout(typing);
  edit = null;
  if (document.activeElement === date || document.activeElement === slider) main.focus({ preventScroll: true });
  search.value = history.state?.typed ?? view.search ?? view.who ?? "";
}

/** All that one control chooses in one go is one step of the history. @param {Element} control @param {?number} time */
function travel(control, time) {
  clearTimeout(typing);
  if (Number.isNaN(time)) return;
  const amends = edit?.control === control;
  const at = time === null ? null : new Date(time).toISOString();
  if (at === (place().at ?? null)) return;
  edit = document.activeElement === control ? { control, at } : null;
  go({ ...place(), at }, amends);
}

const sliderTime = () => historyStart + ((Date.now() - historyStart) * slider.valueAsNumber) / Number(slider.max);
slider.addEventListener("input", () => {
  date.value = clock(sliderTime()).replace(" ", "T");
});
slider.addEventListener("change", () => travel(slider, slider.value === slider.max ? null : sliderTime()));

const travelToDate = () => travel(date, Date.parse(date.value));
date.addEventListener("change", () => {
  clearTimeout(typing);
  typing = setTimeout(travelToDate, TYPING_PAUSE);
});
date.addEventListener("keydown", (event) => event.key === "Enter" && travelToDate());
for (const control of [date, slider]) {
  control.addEventListener("focus", () => {
    edit = null;
  });
}
live.addEventListener("click", () => go({ ...place(), at: null }));
find("#clock", HTMLFormElement).addEventListener("submit", (event) => event.preventDefault());

find("#find", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  go(viewFor(search.value.trim()));
  history.replaceState({ id: Math.random(), ...history.state, typed: search.value }, "");
  main.focus({ preventScroll: true });
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && (event.target === slider || !(event.target instanceof HTMLInputElement))) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});
