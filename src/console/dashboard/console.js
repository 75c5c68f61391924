// Calls to the console's API.

/** @import { Verdict } from "./api.js" */

/** @type {Verdict} */
export const UNREACHABLE = {
  reason: "Unknown",
  message: "the controller does not answer",
  fix: "check that it, or `startline dashboard`, is still running; this page keeps trying",
};

/** @type {Verdict} */
const SIGNED_OUT = { reason: "Unknown", message: "you are signed out", fix: "reload the page to sign in again" };

/** @type {(path: string, query: Record<string, string>, method?: string) => Promise<{body?: any, problem?: Verdict}>} */
export async function call(path, query, method = "GET") {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  try {
    const response = await fetch(`/api/${path}?${given}`, { method, redirect: "manual", signal: AbortSignal.timeout(40_000) });
    if (response.status === 401 || response.type === "opaqueredirect") return { problem: SIGNED_OUT };
    const body = await response.json();
    return response.ok ? { body } : { problem: body.message ? body : UNREACHABLE };
  } catch {
    return { problem: UNREACHABLE };
  }
}

/**
 * Gives a function that makes the call and shows its result, unless a later call has been made since.
 * @template T
 * @param {() => Promise<T>} load
 * @param {(result: T) => void} use
 */
export function latest(load, use) {
  let calls = 0;
  return async () => {
    const own = ++calls;
    const result = await load();
    if (own === calls) use(result);
  };
}

/**
 * Like `latest`, but it makes one call at a time, and leaves out those that are outdated before their turn.
 * @type {typeof latest}
 */
export function inTurn(load, use) {
  let [calls, previous] = [0, Promise.resolve()];
  return () => {
    const own = ++calls;
    const turn = async () => {
      if (own !== calls) return;
      const result = await load();
      if (own === calls) use(result);
    };
    return (previous = previous.then(turn, turn));
  };
}

/** Waits for each answer before it asks again, and rests while the tab is hidden. @type {(task: () => unknown, ms: number) => void} */
export async function every(task, ms) {
  try {
    if (!document.hidden) await task();
  } finally {
    setTimeout(() => every(task, ms), ms);
  }
}
