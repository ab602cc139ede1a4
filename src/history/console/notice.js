// The line that always says what the page is showing: the present, the past, or something stale.

import { find, when } from "./dom.js";

/**
 * @typedef {object} Standing
 * @property {boolean} needsToken
 * @property {?string} outage why the controller's answers do not arrive
 * @property {?{summary: string}} standby how far behind the controller is, if it is a standby
 * @property {?string} doubt why the controller may not know how things are
 * @property {?import("./api.js").Answers["moment"]} moment null for the present
 * @property {boolean} isBadMoment the address names a time that cannot be read
 * @property {boolean} isPaused
 * @property {boolean} isBehind an answer is taking long
 * @property {?number} drawnAt when the page last got its answer, if it has one
 */

const banner = find("#banner", HTMLElement);

/** The first that holds wins. @param {Standing} standing @returns {[state: string, text: string]} */
function describe({ needsToken, outage, standby, doubt, moment, isBadMoment, isPaused, isBehind, drawnAt }) {
  const age = drawnAt && !moment ? ` The page is as of ${when(drawnAt)}.` : "";
  const past = moment ? ` This is how things stood at ${when(moment.time)}.` : "";
  if (needsToken) return ["cut-off", "Cut off: a token is needed."];
  if (outage) return ["cut-off", `Cut off: ${outage}.${drawnAt ? age || past : ""} Trying again.`];
  if (isBadMoment) return ["past", "Not live: the time in the address names no moment."];
  if (moment?.is_future) return ["past", `Not live: ${when(moment.time)} is in the future.`];
  if (isBehind || !drawnAt) return ["paused", `Waiting for the controller's answer.${age}`];
  if (doubt) return ["cut-off", `Not live: ${doubt}.${moment ? " What it says of the past may change." : ""}`];
  if (moment) return ["past", `In the past.${past}`];
  if (isPaused) return ["paused", `Paused while text is selected.${age}`];
  if (standby) return ["live", `Live: ${standby.summary}.`];
  return ["live", "Live"];
}

/** @param {Standing} standing */
export function showNotice(standing) {
  const [state, text] = describe(standing);
  document.body.dataset.state = state;
  // A screen reader would read the same text out again.
  if (banner.textContent !== text) banner.textContent = text;
}
