// The history API, and the shapes of its answers.

/**
 * @typedef {{seq: number, time: string}} Point
 * @typedef {{seq: number, time: string, class: ?string, cause: ?number, objects: string[], message: string}} Line
 * @typedef {{target: string, address: ?string, claim: string, route?: string, state: string,
 *   failure: ?string}} Backend
 * @typedef {{balancer: string, pool: ?string, address: ?string, port: ?number, listener: string, state: string,
 *   owner: ?string, owner_port: ?number, target: ?string, failure: ?string, backends: Backend[]}} Port
 * @typedef {{object: ?string, target: ?string, balancer: ?string, pool: ?string, waits_for: string, failing: boolean,
 *   warning: boolean, reason: ?string, message: ?string, attempts: number, since: ?string,
 *   next_retry: ?string, intermittent?: boolean}} Problem
 * @typedef {{name: string, balancers: number, max_balancers: number, listeners: number, max_listeners: number,
 *   cooling: number}} Pool
 * @typedef {{name: string, pool: ?string, address: ?string, id: Record<string, string>, state: string,
 *   listeners: number, max_listeners: ?number, backends: number, failing: number, ports?: Port[]}} Balancer
 * @typedef {{owner: string, uid: string, balancer: string, balancer_id: Record<string, string>, address: ?string,
 *   port: number, listener: string, granted: string, serving: ?string, released: ?string, ended: ?string,
 *   target: ?string, end_is_lost: boolean}} Tenure
 * @typedef {Tenure & {backends: ?Backend[], source_ranges: ?string[], requested_ranges?: string[],
 *   settings_pending: boolean}} Holder
 *
 * @typedef {object} Answers
 * @property {{head: number, doubt?: string, peers?: {is_standby: boolean, is_in_step: boolean, summary: string}}} head
 * @property {{head: number, complete_from: Point}} extent
 * @property {{at: string, time: string, is_future: boolean}} moment
 * @property {{records: Line[]}} history
 * @property {{pools: Pool[], balancers: Balancer[], problems: Problem[], problem_count: number, notes: string[]}} state
 * @property {{tenures: Tenure[], omitted: number}} timeline
 * @property {{pools: Pool[], balancers: Balancer[], balancer_count: number, ports: Port[], port_count: number,
 *   waiting: Problem[], waiting_count: number, former: Tenure[], notes: string[]}} search
 * @property {{object: string, gone: boolean, ports: Port[], port_count: number, waits: Problem[], wait_count: number,
 *   chain: Line[], omitted: number, notes: string[]}} why
 * @property {{holders: Holder[], before: ?Tenure, after: ?Tenure, notes: string[]}} who
 *
 * @typedef {Record<string, string | number | boolean | null | undefined>} Fields
 */

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** It lasts as long as the tab, and is never part of a link. @param {string} token */
export function useToken(token) {
  sessionStorage.setItem("token", token);
}

export function hasToken() {
  return sessionStorage.getItem("token") !== null;
}

/** @param {Fields} fields */
export function queryString(fields) {
  const given = Object.entries(fields).filter(([, value]) => value !== null && value !== undefined);
  return String(new URLSearchParams(given.map(([name, value]) => [name, String(value)])));
}

/**
 * @template {keyof Answers} Route
 * @param {Route} route @param {Fields} fields @param {AbortSignal} [signal]
 * @returns {Promise<Answers[Route]>}
 */
export async function ask(route, fields, signal) {
  const token = sessionStorage.getItem("token");
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
  const response = await fetch(`api/v1/${route}?${queryString(fields)}`, { headers, signal });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? `the answer was ${response.status} ${response.statusText}`);
}
