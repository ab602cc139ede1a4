// Draws the page that the address names, and keeps it up to date.

import { ask, Refusal } from "./api.js";
import { followAddress, setHistoryStart, showMoment } from "./controls.js";
import { el, find, place, redraw } from "./dom.js";
import { arriveAtStep, leaveStep } from "./navigation.js";
import { showNotice } from "./notice.js";
import { overview, pages } from "./pages.js";
import { askForToken } from "./token.js";

/** However busy the log is, the page is drawn no more often than this. */
const PAUSE = 1000;
/** The controller answers at least this often, so silence means that it is stopped or out of reach. */
const HEARTBEAT_SECONDS = 3;
/** How late an answer may be before the notice says so. */
const PATIENCE = 3000;
/** A question on a dead connection is never answered, and a slow one needs its time. So this doubles. */
const FIRST_DEADLINE = 8000;
/** A problem is recorded up to this long after it was noticed. */
const SETTLING = 75_000;
const SILENCE = "the controller does not answer";

const main = find("main", HTMLElement);

/** @type {import("./notice.js").Standing} */
const standing = {
  needsToken: false,
  outage: null,
  standby: null,
  doubt: null,
  moment: null,
  isBadMoment: false,
  isPaused: false,
  isBehind: false,
  drawnAt: null,
};
/** The questions that are under way. @type {?AbortController} */
let drawing = null;
let deadline = FIRST_DEADLINE;
/** The address that the page shows, and its title. */
let shown = { hash: "nothing", title: "" };
/** The settled past does not change, so a page that shows it for sure need not be drawn again. */
let isFinal = false;

/** @param {Partial<import("./notice.js").Standing>} changes */
function update(changes) {
  Object.assign(standing, changes);
  showNotice(standing);
  showMoment(standing.moment && Date.parse(standing.moment.time));
}

/** @param {import("./dom.js").Child[]} children */
function show(children) {
  redraw(main, children);
  const isNewSubject = shown.title !== document.title;
  if (isNewSubject && !(document.activeElement instanceof HTMLInputElement)) main.focus({ preventScroll: true });
  arriveAtStep(isNewSubject);
  shown = { hash: location.hash, title: document.title };
}

/** @param {string | undefined} text as in the address @param {AbortSignal} signal */
async function readMoment(text, signal) {
  if (!text) return null;
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const moment = await ask("moment", { text, zone }, signal).catch((error) => {
    if (error instanceof Refusal && error.status === 404) update({ isBadMoment: true, moment: null });
    throw error;
  });
  return moment.at === "now" ? null : moment;
}

/** @param {AbortSignal} signal */
async function answer(signal) {
  const view = place();
  const field = Object.keys(pages).find((name) => name in view);
  document.title = field ? `${view[field]} · Berth` : "Berth";
  const moment = await readMoment(view.at, signal);
  update({ moment, isBadMoment: false });
  if (moment?.is_future)
    return [el("h1", "This time is in the future"), el("section", "Choose an earlier one, or Live.")];
  return field ? pages[field](view[field], moment?.at, signal) : overview("", moment?.at, signal);
}

async function draw() {
  drawing?.abort();
  const own = new AbortController();
  drawing = own;
  const late = setTimeout(() => own === drawing && update({ isBehind: true }), PATIENCE);
  try {
    const wasInDoubt = standing.doubt !== null;
    const children = await answer(AbortSignal.any([own.signal, AbortSignal.timeout(deadline)]));
    const wouldLoseSelection = standing.isPaused && shown.hash === location.hash && standing.drawnAt !== null;
    if (own.signal.aborted || wouldLoseSelection) return;
    show(children);
    const isSettled = standing.moment !== null && Date.parse(standing.moment.time) < Date.now() - SETTLING;
    isFinal = isSettled && !wasInDoubt && standing.doubt === null;
    deadline = FIRST_DEADLINE;
    update({ drawnAt: Date.now(), outage: null, isBehind: false });
  } catch (error) {
    if (!own.signal.aborted) explain(error);
  } finally {
    clearTimeout(late);
    if (own === drawing) drawing = null;
  }
}

/** A refusal is an answer, and takes the page's place. Any other failure leaves the page as it is. @param {unknown} error */
function explain(error) {
  if (error instanceof Refusal && error.status === 401) return;
  if (error instanceof Refusal && error.status < 500) {
    show([el("h1", "No answer"), el("section.error", error.message)]);
    return update({ drawnAt: Date.now(), outage: null, isBehind: false });
  }
  if (error instanceof DOMException && error.name === "TimeoutError") deadline *= 2;
  reportOutage(error);
}

/** @param {unknown} error */
function reportOutage(error) {
  if (shown.hash !== location.hash) {
    redraw(main, [el("h1", "Not loaded yet"), el("section", "This page appears when the controller answers.")]);
  }
  update({ outage: error instanceof Refusal ? error.message : SILENCE, isBehind: false });
}

function refresh() {
  const isHeld = document.hidden || (standing.isPaused && standing.drawnAt !== null);
  if (isFinal || isHeld) update({ outage: null });
  else if (!drawing && !standing.needsToken) draw();
}

async function follow() {
  /** @type {number | undefined} */
  let known;
  for (;;) {
    const signal = AbortSignal.timeout(1000 * HEARTBEAT_SECONDS + PATIENCE);
    try {
      const { head, peers, doubt = null } = await ask("head", { known, wait: HEARTBEAT_SECONDS }, signal);
      // What was drawn in doubt, or is in doubt now, has to be asked again.
      if (doubt !== standing.doubt) isFinal = false;
      update({ standby: peers?.is_standby ? peers : null, doubt });
      // This question can queue behind others, so it must not pass for silence.
      if (known === undefined) ask("extent", {}).then(setHistoryStart, () => {});
      known = head;
      // Also when the log is as it was, since a new problem is not in it yet.
      refresh();
    } catch (error) {
      known = undefined;
      drawing?.abort();
      if (error instanceof Refusal && error.status === 401) {
        isFinal = false;
        update({ needsToken: true, drawnAt: null });
        await askForToken(main);
        update({ needsToken: false, outage: null });
        continue;
      }
      reportOutage(error);
    }
    await new Promise((resume) => setTimeout(resume, PAUSE));
  }
}

addEventListener("hashchange", () => {
  leaveStep();
  followAddress();
  isFinal = false;
  update({ drawnAt: null });
  if (!standing.needsToken) draw();
});
document.addEventListener("selectionchange", () => {
  const selection = getSelection();
  const isPaused = selection?.type === "Range" && selection.containsNode(main, true);
  if (isPaused === standing.isPaused) return;
  update({ isPaused });
  if (!standing.outage) refresh();
});
document.addEventListener("visibilitychange", () => standing.outage || refresh());
followAddress();
follow();
