// Building the page. Strings only ever become text nodes.

import { queryString } from "./api.js";

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {Child[]} children */
function present(children) {
  return children.flatMap((child) => (child ? [child] : []));
}

/** @param {string} selector such as `span.badge.good` @param {Child[]} children */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

/** @template {Element} T @param {string} selector @param {new () => T} type */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${selector}`);
}

/** Replaces what is in `parent`, and keeps the keyboard's place and how far each section is scrolled.
 * @param {HTMLElement} parent @param {Child[]} children */
export function redraw(parent, children) {
  const next = el("div", ...children);
  if (next.innerHTML === parent.innerHTML) return;
  const focused = document.activeElement;
  const hash = focused instanceof HTMLAnchorElement && parent.contains(focused) ? focused.hash : null;
  const twins = () => [...parent.querySelectorAll("a")].filter((anchor) => anchor.hash === hash);
  const index = focused instanceof HTMLAnchorElement ? twins().indexOf(focused) : -1;
  const scrolled = new Map([...parent.children].map((section) => [section.className, section.scrollLeft]));
  parent.replaceChildren(...next.childNodes);
  for (const section of parent.children) section.scrollLeft = scrolled.get(section.className) ?? 0;
  if (hash !== null) (twins()[index] ?? parent).focus({ preventScroll: true });
}

/** All that the page shows follows from this, so every view has a link. */
export function place() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** The address of a view, at the moment shown unless it names another. @param {import("./api.js").Fields} view */
export function href(view) {
  return `#${queryString({ ...view, at: "at" in view ? view.at : place().at })}`;
}

/** @param {import("./api.js").Fields} view @param {Child[]} children */
export function link(view, ...children) {
  const anchor = el("a", ...children);
  anchor.setAttribute("href", href(view));
  return anchor;
}

/** The last column takes the room that is left. On a phone each row is a card, whose cells bear their labels.
 * @param {string[]} head @param {Child[][]} rows */
export function table(head, rows) {
  const cell = (/** @type {Child} */ content, /** @type {number} */ column) => {
    const element = el("td", content);
    element.dataset.label = head[column];
    return element;
  };
  const body = rows.map((row) => el("tr", ...row.map(cell)));
  return el("table", el("thead", el("tr", ...head.map((name) => el("th", name)))), el("tbody", ...body));
}

/** @param {Record<string, Child>} facts */
export function list(facts) {
  const known = Object.entries(facts).filter(([, value]) => value);
  return el("dl", ...known.flatMap(([name, value]) => [el("dt", name), el("dd", value)]));
}

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** `2026-12-01 14:05:00`, in the viewer's zone. @param {string | number} time */
export function clock(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19).replace("T", " ");
}

const zones = new Intl.DateTimeFormat("en", { timeZoneName: "short" });

/** @param {string | number} time */
export function zone(time) {
  return zones.formatToParts(new Date(time)).find((part) => part.type === "timeZoneName")?.value ?? "";
}

/** @param {string | number} time */
export function when(time) {
  return `${clock(time)} ${zone(time)}`;
}
