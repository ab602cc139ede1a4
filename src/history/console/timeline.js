// A balancer's ports, as bars of who held which and when.

import { clock, el, link, place, when } from "./dom.js";
import { endpoint } from "./parts.js";

/** @import { Tenure } from "./api.js" */

const HOUR = 3_600_000;
const TICKS = 5;
/** @type {Record<string, number>} */
const SPANS = { "1h": HOUR, "24h": 24 * HOUR, "7d": 7 * 24 * HOUR, "30d": 30 * 24 * HOUR, all: Infinity };

/** The stretch of time to draw, which keeps the moment shown in sight. @param {number} moment */
export function stretch(moment) {
  const span = SPANS[place().span] ?? Infinity;
  const until = Math.min(Math.max(Date.now(), moment), moment + span / 2);
  return { since: Math.max(0, until - span), until };
}

/** An owner has one colour everywhere. @param {string} owner */
function hue(owner) {
  return [...owner].reduce((hash, letter) => (hash * 131 + letter.charCodeAt(0) * 47) % 360, 0);
}

/** @param {Tenure} tenure @param {(time: number) => number} percent */
function bar({ owner, address, port, listener, granted, serving, released, ended }, percent) {
  // One that has ended leads to its last moment, since its owner may be long gone.
  const at = ended && new Date(Math.max(Date.parse(granted), Date.parse(released ?? ended) - 1)).toISOString();
  const view = at && address ? { who: endpoint(address, port, listener), at } : { why: owner, at };
  const anchor = link(view, owner.replace(/^service\//, ""));
  const left = percent(Date.parse(granted));
  anchor.className = serving && (ended || !released) ? "bar" : "bar idle";
  anchor.title = `${owner} on ${listener}, from ${when(granted)}${ended ? ` to ${when(ended)}` : ""}`;
  anchor.setAttribute("aria-label", anchor.title);
  anchor.style.left = `min(${left}%, 100% - 3px)`;
  anchor.style.width = `${(ended ? percent(Date.parse(ended)) : 100) - left}%`;
  anchor.style.setProperty("--hue", String(hue(owner)));
  return anchor;
}

/** @param {number} since @param {number} until */
function axis(since, until) {
  const ticks = Array.from({ length: TICKS }, (_, index) => {
    const text = clock(since + ((until - since) * index) / TICKS);
    const tick = el("span.tick", until - since > 12 * HOUR ? text.slice(0, 16) : text.slice(11));
    tick.style.left = `${(100 * index) / TICKS}%`;
    return tick;
  });
  return el("div.axis", ...ticks);
}

/**
 * @param {{tenures: Tenure[], omitted: number}} answer
 * @param {{since: number, until: number}} range
 * @param {?number} moment marked with a line
 */
export function timeline({ tenures, omitted }, range, moment) {
  const first = tenures.reduce((time, tenure) => Math.min(time, Date.parse(tenure.granted)), moment ?? range.until);
  const [since, until] = [range.since || first, range.until];
  const percent = (/** @type {number} */ time) =>
    Math.min(100, Math.max(0, (100 * (time - since)) / Math.max(1, until - since)));

  const byPort = tenures.toSorted((a, b) => a.port - b.port || a.listener.localeCompare(b.listener));
  const lanes = [...Map.groupBy(byPort, (tenure) => tenure.listener)].flatMap(([listener, held]) => {
    const { address, port } = held[held.length - 1];
    const cursor = moment !== null && el("span.cursor");
    if (cursor) cursor.style.left = `${percent(moment)}%`;
    return [
      address ? link({ who: endpoint(address, port, listener) }, listener) : el("span", listener),
      el("div.track", ...held.map((tenure) => bar(tenure, percent)), cursor),
    ];
  });
  const spans = Object.keys(SPANS).map((span) => {
    const anchor = link({ ...place(), span }, span);
    if (span === (place().span ?? "all")) anchor.setAttribute("aria-current", "true");
    return anchor;
  });
  return el(
    "section.tenures",
    el(
      "div.row",
      el("h2", "Who held each port"),
      el("span.quiet", "Striped: not serving"),
      el("nav.spans.end", ...spans),
    ),
    lanes.length > 0
      ? el("div.timeline", el("span"), axis(since, until), ...lanes)
      : el("p.quiet", "No port was held in this time."),
    omitted > 0 && el("p.warn", `${omitted} older tenures are not shown. Choose a shorter span.`),
  );
}
