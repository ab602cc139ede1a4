// The pages. Each asks its questions about one moment and returns what to show.

import { ask, Refusal } from "./api.js";
import { count, el, link, list, when } from "./dom.js";
import * as parts from "./parts.js";
import { stretch, timeline } from "./timeline.js";

/**
 * @import { Holder, Tenure } from "./api.js"
 * @import { Child } from "./dom.js"
 * @typedef {(name: string, at: string | undefined, signal: AbortSignal) => Promise<Child[]>} Page
 */

const RECENT = 15;

/** For a question whose subject may not have existed at that moment. @param {unknown} error */
function absent(error) {
  if (error instanceof Refusal && error.status === 404) return error.message;
  throw error;
}

/** @type {Page} */
export async function overview(_, at, signal) {
  const [state, recent] = await Promise.all([
    ask("state", { at, brief: true }, signal),
    ask("history", { until: at, last: RECENT }, signal),
  ]);
  const members = Map.groupBy(state.balancers, (balancer) => balancer.pool);
  const alone = members.get(null);
  const isClear = state.problem_count === 0 && state.notes.length === 0;
  return [
    el("div.row", el("h1", "Overview"), isClear && el("span.good", "Nothing is failing or waiting.")),
    ...parts.notes(state.notes),
    parts.problems(state.problems, state.problem_count),
    ...state.pools.map((pool) => parts.pool(pool, members.get(pool.name) ?? [])),
    alone && el("section", el("h2", "Balancers without a pool"), parts.tiles(parts.failingFirst(alone))),
    state.pools.length === 0 && !alone && el("section", "No pools yet. Create a BalancerPool, and it appears here."),
    parts.records("Latest records", recent.records.toReversed()),
  ];
}

/** @type {Page} */
async function balancer(name, at, signal) {
  const moment = at ? Date.parse((await ask("moment", { text: at }, signal)).time) : null;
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
  const [{ pool, address, id, state: standing, listeners, max_listeners: max, failing, ports = [] }] = state.balancers;
  return [
    el(
      "div.row",
      el("h1", name),
      failing > 0 && parts.badge("failing"),
      (failing === 0 || standing !== "ready") && parts.badge(standing),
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
    pool && parts.ports("Ports", ports, state.problems),
    history,
  ];
}

/** @type {Page} */
async function why(name, at, signal) {
  const pool = /^(?:balancer)?pool\/(.+)$/i.exec(name)?.[1];
  const [{ object, gone, ports, port_count, waits, wait_count, chain, omitted, notes }, state] = await Promise.all([
    ask("why", { object: name, at }, signal),
    pool ? ask("state", { at, pool, brief: true }, signal).catch(absent) : "",
  ]);
  const rest = omitted > 0 ? `berth history --object ${object} has ${omitted} more` : undefined;
  const isClear = wait_count === 0 && notes.length === 0;
  const idle = chain.length > 0 || ports.length > 0 ? "waits for nothing" : "has no records at this moment";
  return [
    el("div.row", el("h1", object), gone ? parts.badge("gone") : isClear && el("span.quiet", idle)),
    ...parts.notes(notes),
    gone && el("section.gone", "It is gone: it was deleted, or no longer uses Berth. Its last records say which."),
    parts.problems(waits, wait_count),
    ...(typeof state === "string" ? [] : state.pools.map((found) => parts.pool(found, state.balancers))),
    parts.ports(ports.length < port_count ? parts.share(ports.length, port_count, "port") : "Ports", ports, waits),
    parts.records("How it came to this", chain, rest),
  ];
}

/** @param {Holder} holder */
function allowed({ source_ranges, requested_ranges, settings_pending }) {
  const clients = (/** @type {string[]} */ ranges) => ranges.join(", ") || "everyone";
  const who = source_ranges ? clients(source_ranges) : "not known";
  if (requested_ranges) return `${who} (the driver had not confirmed ${clients(requested_ranges)})`;
  return settings_pending ? `${who} (the driver had yet to confirm a change)` : who;
}

/** @param {Tenure} tenure @param {{admitted?: string, at?: string}} view `at` is when its links show the owner */
function tenureFacts(tenure, { admitted, at }) {
  const { owner, target, uid, listener, balancer, balancer_id, granted, serving, released, ended, end_is_lost } =
    tenure;
  return list({
    Owner: parts.objectLink(owner, at),
    Target: parts.objectLink(target, at),
    UID: el("code", uid),
    Listener: listener,
    Allowed: admitted,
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
      tenureFacts(holder, { admitted: allowed(holder) }),
      holder.backends ? parts.backends(holder.backends) : el("p.quiet", "Its backends at that moment are not known."),
    ),
  );
  return [
    el("h1", endpoint),
    ...parts.notes(notes),
    ...(held.length > 0 ? held : [el("section.holder", el("h2", "Held by nobody"))]),
    before && el("section", el("h2.quiet", "Before"), tenureFacts(before, {})),
    after && el("section", el("h2.quiet", "After"), tenureFacts(after, { at: after.serving ?? after.granted })),
  ];
}

/** @type {Page} */
async function search(text, at, signal) {
  const hits = await ask("search", { text, at }, signal);
  const { pools, balancers, balancer_count, ports, port_count, waiting, waiting_count, former, notes } = hits;
  const balancersTitle = el("h2", parts.share(balancers.length, balancer_count, "balancer"));
  return [
    el("h1", `Search for ${text}`),
    ...parts.notes(notes),
    parts.problems(waiting, waiting_count),
    ...pools.map((pool) => parts.pool(pool, [])),
    balancer_count > 0 && el("section.balancers", balancersTitle, parts.tiles(balancers)),
    parts.ports(parts.share(ports.length, port_count, "port"), ports, waiting),
    parts.formerOwners(former),
    pools.length + balancer_count + port_count + waiting_count + former.length === 0 &&
      el("section", "Nothing matches at this moment. For something that went long ago, give service/NAMESPACE/NAME."),
  ];
}

/** By the field of the address that names the page's subject. @type {Record<string, Page>} */
export const pages = { balancer, why, who, search };

/** The view that answers what someone typed. @param {string} text */
export function viewFor(text) {
  if (/^(\[\S+\]|[^\s:]+):\d+(\/[a-z]+)?$/i.test(text)) return { who: text };
  if (/^balancer\/\S+$/i.test(text)) return { balancer: text.slice("balancer/".length) };
  if (/^(balancer)?pool\/\S+$/i.test(text)) return { why: text };
  if (/^[^/\s]+\/[^/\s]+\/\S+$/.test(text)) return { why: text };
  return text ? { search: text } : {};
}
