// The pages. Each asks its questions about one moment and returns what to show.

import { ask, Refusal } from "./api.js";
import { count, el, link, list, when } from "./dom.js";
import * as parts from "./parts.js";
import { stretch, timeline } from "./timeline.js";

/**
 * @import { Balancer, Pool, Tenure } from "./api.js"
 * @import { Child } from "./dom.js"
 * @typedef {(name: string, at: string | undefined, signal: AbortSignal) => Promise<Child[]>} Page
 */

const RECENT = 15;

/** For a question whose subject may not have existed at that moment. @param {unknown} error */
function absent(error) {
  if (error instanceof Refusal && error.status === 404) return error.message;
  throw error;
}

/** @param {Balancer[]} balancers */
function tiles(balancers) {
  const { compare } = new Intl.Collator("en", { numeric: true });
  const sorted = balancers.toSorted((a, b) => b.failing - a.failing || compare(a.name, b.name));
  return el("div.tiles", ...sorted.map(parts.tile));
}

/** @param {Pool} pool @param {Balancer[]} members */
function poolSection({ name, balancers, max_balancers, listeners, max_listeners }, members) {
  const heading = el(
    "div.row",
    el("h2", "Pool ", link({ why: `pool/${name}` }, name)),
    el("span.quiet", `${balancers} of ${count(max_balancers, "balancer")}`),
    el("span.end", `${listeners.toLocaleString("en")} of ${count(max_listeners, "port")}`),
    el("span.usage", parts.meter(listeners, max_listeners)),
  );
  return el("section.pool", heading, tiles(members));
}

/** @type {Page} */
export async function overview(_, at, signal) {
  const [state, recent] = await Promise.all([
    ask("state", { at, brief: true }, signal),
    ask("history", { until: at, last: RECENT }, signal),
  ]);
  const members = Map.groupBy(state.balancers, (balancer) => balancer.pool);
  const alone = members.get(null);
  return [
    el("div.row", el("h1", "Overview"), state.problem_count === 0 && el("span.good", "Nothing is failing or waiting.")),
    ...parts.notes(state.notes),
    parts.problems(state.problems, state.problem_count),
    ...state.pools.map((pool) => poolSection(pool, members.get(pool.name) ?? [])),
    alone && el("section", el("h2", "Balancers without a pool"), tiles(alone)),
    state.pools.length === 0 && !alone && el("section", "No pools yet. Create a BalancerPool, and it appears here."),
    parts.records("Latest records", recent.records.toReversed()),
  ];
}

/** @type {Page} */
async function balancer(name, at, signal) {
  const moment = at ? Date.parse(at) : null;
  const range = stretch(moment ?? Date.now());
  // The controller's clock may be ahead of this one.
  const [since, until] = [range.since, range.until + 60_000].map((time) => new Date(time).toISOString());
  const [state, tenures, recent] = await Promise.all([
    ask("state", { at, balancer: name }, signal).catch(absent),
    ask("timeline", { balancer: name, since, until }, signal),
    ask("history", { balancer: name, until: at, last: RECENT }, signal).catch(absent),
  ]);
  const history = typeof recent !== "string" && parts.records("Latest records", recent.records.toReversed());
  if (typeof state === "string") {
    return [el("h1", name), ...parts.notes([state]), timeline(tenures, range, moment), history];
  }
  const [{ pool, address, id, state: standing, listeners, max_listeners: max, ports = [] }] = state.balancers;
  return [
    el(
      "div.row",
      el("h1", name),
      parts.badge(standing),
      address && el("strong", address),
      pool && el("span", "in pool ", link({ why: `pool/${pool}` }, pool)),
      max !== null && el("span", `${listeners} of ${count(max, "port")}`),
      el("span.quiet.end", parts.pairs(id)),
    ),
    ...parts.notes(state.notes),
    parts.problems(state.problems),
    pool
      ? timeline(tenures, range, moment)
      : el("section", el("h2", "Backends"), parts.backends(ports.flatMap((port) => port.backends))),
    pool && parts.ports("Ports", ports),
    history,
  ];
}

/** @type {Page} */
async function why(object, at, signal) {
  const { ports, waits, chain, omitted } = await ask("why", { object, at }, signal);
  const rest = omitted > 0 ? `berth history --object ${object} has ${omitted} more` : undefined;
  return [
    el("div.row", el("h1", object), waits.length === 0 && el("span.quiet", "waits for nothing")),
    parts.problems(waits),
    parts.ports("Ports", ports),
    parts.records("How it came to this", chain, rest),
  ];
}

/** @param {Tenure} tenure */
function tenureFacts({ owner, uid, listener, balancer, balancer_id, granted, serving, released, ended, end_is_lost }) {
  return list({
    Owner: parts.objectLink(owner),
    UID: el("code", uid),
    Listener: listener,
    Balancer: el("span", parts.balancerLink(balancer), " ", parts.pairs(balancer_id)),
    Granted: when(granted),
    Serving: serving && when(serving),
    Released: released && when(released),
    Closed: ended && when(ended) + (end_is_lost ? " or earlier, in a part of the log that is lost" : ""),
  });
}

/** @type {Page} */
async function who(endpoint, at, signal) {
  const { holders, before, after, notes } = await ask("who", { endpoint, at }, signal);
  const held = holders.map((holder) =>
    el(
      "section.holder",
      el("h2", `Held by ${holder.owner}`),
      tenureFacts(holder),
      holder.backends ? parts.backends(holder.backends) : el("p.quiet", "Its backends at that moment are not known."),
    ),
  );
  return [
    el("h1", endpoint),
    ...parts.notes(notes),
    ...(held.length > 0 ? held : [el("section.holder", el("h2", "Held by nobody"))]),
    before && el("section", el("h2.quiet", "Before"), tenureFacts(before)),
    after && el("section", el("h2.quiet", "After"), tenureFacts(after)),
  ];
}

/** @type {Page} */
async function search(text, at, signal) {
  const { ports, port_count, waiting } = await ask("search", { text, at }, signal);
  const shown = port_count > ports.length ? `The first ${ports.length} of ` : "";
  return [
    el("h1", `Search for ${text}`),
    parts.problems(waiting),
    parts.ports(shown + count(port_count, "port"), ports),
    port_count + waiting.length === 0 &&
      el("section", "Nothing matches at this moment. For something that is gone, give service/NAMESPACE/NAME."),
  ];
}

/** By the field of the address that names the page's subject. @type {Record<string, Page>} */
export const pages = { balancer, why, who, search };

/** The view that answers what someone typed. @param {string} text */
export function viewFor(text) {
  if (/^\S+:\d+(\/[a-z]+)?$/i.test(text)) return { who: text };
  if (/^[^/\s]+\/[^/\s]+\/\S+$/.test(text)) return { why: text };
  return text ? { search: text } : {};
}
