// The view lives in the address, so that it outlasts a reload, follows Back, and can be shared.

/**
 * @typedef {object} View
 * @property {string} view `now`, `jobs` or `trends`, or `job` for one job alone.
 * @property {string} pool
 * @property {string} q The filter.
 * @property {string} job What `why` is asked about.
 * @property {string} period
 * @property {string} after The page of finished jobs.
 * @property {string} all Whether every pool's card is shown.
 */

/** @type {View} */
const DEFAULTS = { view: "now", pool: "", q: "", job: "", period: "week", after: "", all: "" };

/** @type {Record<string, number>} */
export const PERIOD_DAYS = { day: 1, week: 7, month: 30 };

/** @returns {View} */
export function current() {
  // Any other path is a job's at GitHub. The controller takes the host only as a hint.
  if (location.pathname !== "/") return { ...DEFAULTS, view: "job", job: `github.com${location.pathname}${location.search}` };
  const given = new URLSearchParams(location.search);
  const view = /** @type {View} */ (Object.fromEntries(Object.entries(DEFAULTS).map(([key, value]) => [key, given.get(key) ?? value])));
  if (!["jobs", "trends"].includes(view.view) && !(view.view === "job" && view.job)) view.view = DEFAULTS.view;
  if (!Object.hasOwn(PERIOD_DAYS, view.period)) view.period = DEFAULTS.period;
  return view;
}

/** The address of the current view with these changes. @param {Partial<View>} changes */
export function link(changes) {
  const view = { ...current(), ...changes };
  const changed = Object.entries(view).filter(([key, value]) => value !== DEFAULTS[/** @type {keyof View} */ (key)]);
  return changed.length > 0 ? `/?${new URLSearchParams(changed)}` : "/";
}
