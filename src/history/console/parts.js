// The pieces that several pages show.

import { count, el, link, place, table, when } from "./dom.js";

/** @import { Backend, Balancer, Line, Pool, Port, Problem, Tenure } from "./api.js" */

const SHOWN_PROBLEMS = 8;
const SHOWN_BACKENDS = 500;

/** @param {string} state */
export function badge(state) {
  const isGood = ["ready", "serving", "registered"].includes(state);
  return el(`span.badge.${isGood ? "good" : state === "failing" ? "bad" : "warn"}`, state);
}

/** @param {?string} object @param {string} [at] another moment than the one shown */
export function objectLink(object, at = place().at) {
  return object && link({ why: object, at }, object);
}

/** @param {?string} pool */
function poolLink(pool) {
  return pool && link({ why: `pool/${pool}` }, pool);
}

/** @param {?string} balancer */
export function balancerLink(balancer) {
  return balancer && link({ balancer }, balancer);
}

/** @param {string} address @param {number} port @param {string} listener */
export function endpoint(address, port, listener) {
  return `${address.includes(":") ? `[${address}]` : address}:${port}/${listener.includes("/UDP") ? "UDP" : "TCP"}`;
}

/** @param {Record<string, string>} attributes */
export function pairs(attributes) {
  const text = Object.entries(attributes).map((pair) => pair.join("="));
  return text.length > 0 && el("code", text.join(" "));
}

/** @param {string[]} texts */
export function notes(texts) {
  return texts.map((text) => el("p.warn", `Note: ${text}.`));
}

/** The numbers always stand beside it, so it is only a picture. @param {number} used @param {number} max */
function meter(used, max) {
  const fill = el("span.fill");
  fill.style.width = `${max ? Math.min(100, (100 * used) / max) : 100}%`;
  return el(used >= 0.9 * max ? "span.meter.full" : "span.meter", fill);
}

/** @param {Balancer} balancer */
function tile({ name, address, state, listeners, max_listeners: max, backends, failing }) {
  const anchor = link(
    { balancer: name },
    el("span.row", el("strong", name), failing > 0 && badge("failing"), state !== "ready" && badge(state)),
    el(
      "span.row.quiet",
      el("span", address ?? "no address"),
      el("span", max === null ? count(backends, "backend") : `${listeners}/${max}`),
    ),
    max !== null && meter(listeners, max),
  );
  anchor.className = failing ? "tile alarm" : "tile";
  return anchor;
}

/** @param {Balancer[]} balancers */
export function tiles(balancers) {
  return el("div.tiles", ...balancers.map(tile));
}

/** @param {Pool} pool @param {Balancer[]} members */
export function pool({ name, balancers, max_balancers, listeners, max_listeners, cooling }, members) {
  const heading = el(
    "div.row",
    el("h2", "Pool ", poolLink(name)),
    el("span.quiet", `${balancers} of ${count(max_balancers, "balancer")}`),
    cooling > 0 && el("span.quiet", `${count(cooling, "port")} cooling`),
    el("span.end", `${listeners.toLocaleString("en")} of ${count(max_listeners, "port")}`),
    el("span.usage", meter(listeners, max_listeners)),
  );
  return el("section.pool", heading, members.length > 0 && tiles(failingFirst(members)));
}

/** @param {Balancer[]} balancers */
export function failingFirst(balancers) {
  const { compare } = new Intl.Collator("en", { numeric: true });
  return balancers.toSorted((a, b) => b.failing - a.failing || compare(a.name, b.name));
}

/** A claim, with the Service or pod that it points at. @param {?string} claim @param {?string} target */
function owner(claim, target) {
  return claim && el("span", objectLink(claim), target && " for ", objectLink(target));
}

/** @param {Problem} problem */
function problemRow({
  object,
  target,
  balancer,
  pool,
  waits_for,
  failing,
  warning,
  reason,
  message,
  attempts,
  since,
  next_retry,
  intermittent,
}) {
  const tries = attempts > 0 ? `${count(attempts, "attempt")} ` : intermittent ? "on and off " : "";
  const cause = message && el(failing ? "code.bad" : "code", message);
  return [
    badge(failing ? "failing" : warning ? "warning" : "waiting"),
    owner(object, target) ?? (balancer || pool ? null : "Berth"),
    poolLink(pool),
    balancerLink(balancer),
    el(
      "div",
      el("p", !warning && waits_for, !warning && cause && ": ", cause, reason && el("span.quiet", ` (${reason})`)),
      el("p.quiet", since && `${tries}since ${when(since)}`, next_retry && `; next retry at ${when(next_retry)}`),
    ),
  ];
}

/** @param {Problem[]} all @param {number} total */
export function problems(all, total = all.length) {
  const shown = place().problems ? all : all.slice(0, SHOWN_PROBLEMS);
  return (
    total > 0 &&
    el(
      all[0].failing ? "section.problems.alarm" : "section.problems",
      el(
        "div.row",
        el("h2", "Needs attention"),
        el("span.quiet", total > shown.length ? `${shown.length} of ${total}` : String(total)),
        all.length > shown.length && link({ ...place(), problems: "all" }, "Show more"),
      ),
      table(["State", "Object", "Pool", "Balancer", "Waits for"], shown.map(problemRow)),
    )
  );
}

/** Green only if traffic has somewhere to go. @param {Port} port @param {Set<?string>} podless */
function portBadge({ state, failure, backends, owner }, podless) {
  if (failure) return badge("failing");
  return badge(state === "serving" && (podless.has(owner) || !backends.some(isRegistered)) ? "no backends" : state);
}

/** @param {Backend} backend */
function isRegistered(backend) {
  return backend.state === "registered";
}

/** Such as "The first 100 of 230 ports". @param {number} shown @param {number} total @param {string} noun */
export function share(shown, total, noun) {
  return (shown < total ? `The first ${shown.toLocaleString("en")} of ` : "") + count(total, noun);
}

/** @param {string} title @param {Port[]} all @param {Problem[]} problems */
export function ports(title, all, problems) {
  // A node port stays registered when no pod is behind it.
  const lacksPods = problems.filter(({ reason }) => reason === "NoPodsMatch" || reason === "NoReadyPods");
  const podless = new Set(lacksPods.map(({ object }) => object));
  const rows = all.map((held) => {
    const { balancer, address, port, listener, backends } = held;
    return [
      address && port ? link({ who: endpoint(address, port, listener) }, `${address}:${listener}`) : listener,
      portBadge(held, podless),
      poolLink(held.pool),
      balancerLink(balancer),
      `${backends.filter(isRegistered).length} of ${backends.length}`,
      held.owner_port === null ? null : String(held.owner_port),
      owner(held.owner, held.target),
    ];
  });
  const head = ["Endpoint", "State", "Pool", "Balancer", "Backends", "Service port", "Owner"];
  return all.length > 0 && el("section.ports", el("h2", title), table(head, rows));
}

/** @param {Tenure[]} tenures */
export function formerOwners(tenures) {
  const rows = tenures.map(({ owner, uid, address, port, listener, granted, ended }) => [
    objectLink(owner),
    address ? link({ who: endpoint(address, port, listener), at: granted }, `${address}:${listener}`) : listener,
    when(granted),
    ended && when(ended),
    el("code", uid),
  ]);
  const head = ["Owner", "Endpoint", "From", "Until", "UID"];
  return rows.length > 0 && el("section.former", el("h2", "Former owners"), table(head, rows));
}

/** @param {Backend[]} all */
export function backends(all) {
  const rows = all.slice(0, SHOWN_BACKENDS).map(({ target, address, claim, route, state, failure }) => {
    const pod = /^(pod\/.+):\d+$/.exec(target)?.[1];
    const owner = objectLink(route ?? claim);
    return [pod ? link({ why: pod }, target) : target, badge(failure ? "failing" : state), address, owner];
  });
  if (all.length === 0) return el("p.quiet", "No backends.");
  const more = all.length > rows.length && el("p.quiet", `${all.length - rows.length} more are not shown.`);
  return el("div", table(["Backend", "State", "Address", "For"], rows), more);
}

/** Each time leads to the view as it was then. @param {string} title @param {Line[]} lines @param {string} [remark] */
export function records(title, lines, remark) {
  const rows = lines.map(({ seq, time, cause, message, class: kind }) => [
    el("span.quiet", String(seq)),
    el("span.quiet", cause ? String(cause) : ""),
    link({ ...place(), at: time }, when(time)),
    el(kind === "decided" ? "strong" : "span", message),
  ]);
  const key = el("span.quiet.end", "Decisions are bold");
  const heading = el("div.row", el("h2", title), el("span.quiet", remark), key);
  return lines.length > 0 && el("section.records", heading, table(["Record", "Cause", "Time", "What happened"], rows));
}
