// Moving between views. Each step of the browser's history keeps its own scroll position.

import { href } from "./dom.js";

/** By the id in each step's state. @type {Map<number, number>} */
const positions = new Map();
/** Null from a move until its page is drawn, since the old page scrolls meanwhile. @type {?number} */
let step = null;

history.scrollRestoration = "manual";
addEventListener("scroll", () => step !== null && positions.set(step, scrollY));

/** @param {import("./api.js").Fields} view @param {boolean} amends whether it replaces the present step */
export function go(view, amends = false) {
  if (amends) location.replace(href(view));
  else location.hash = href(view);
}

export function leaveStep() {
  if (step !== null) positions.set(step, scrollY);
  step = null;
}

/** Call it when a step's page is drawn. @param {boolean} isNewSubject whether a new step starts at the top */
export function arriveAtStep(isNewSubject) {
  if (step !== null) return;
  if (!history.state) history.replaceState({ id: Math.random() }, "");
  step = Number(history.state.id);
  scrollTo(0, positions.get(step) ?? (isNewSubject ? 0 : scrollY));
}
