// Builds and updates the page. Text becomes text nodes only, so that no name can be markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false | null | undefined>} Attributes */

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => Element} */
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {typeof html} */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(element: Element, attributes: Attributes, children: Child[]) => Element} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (isGiven(value)) element.setAttribute(name, String(value));
  }
  element.append(...children.filter(isGiven).map((child) => (child instanceof Node ? child : String(child))));
  return element;
}

/** @param {unknown} value */
const isGiven = (value) => value !== false && value !== null && value !== undefined && value !== "";

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Changes only what differs, so that selection and scrolling outlast an update. If the element that has the focus goes,
 * its neighbour gets it.
 * @type {(id: string, ...children: Child[]) => void}
 */
export function show(id, ...children) {
  const [root, focused] = [byId(id), document.activeElement];
  const controls = () => [...root.querySelectorAll("a, button, summary")];
  const place = focused && root.contains(focused) ? controls().indexOf(focused) : -1;
  morph(root, html("div", {}, ...children));
  if (place < 0 || document.activeElement === focused) return;
  const next = focused?.isConnected ? focused : (controls()[place] ?? controls().at(-1) ?? root);
  if (next instanceof HTMLElement) next.focus({ preventScroll: true });
}

/** @type {(old: Element, fresh: Element) => void} */
function morph(old, fresh) {
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  /** @type {Map<string | null, ChildNode>} */
  const keyed = new Map();
  for (const child of [...old.childNodes]) {
    if (keyOf(child) === null) continue;
    if (keys.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  wanted.forEach((node, index) => {
    const here = old.childNodes[index] ?? null;
    const match = keyOf(node) === null ? here : keyed.get(keyOf(node));
    keyed.delete(keyOf(node));
    if (match?.nodeName !== node.nodeName || keyOf(match) !== keyOf(node)) {
      old.insertBefore(node, here);
      return;
    }
    if (match !== here) old.insertBefore(match, here);
    if (match instanceof Element && node instanceof Element) {
      copyAttributes(match, node);
      morph(match, node);
    } else if (match.nodeValue !== node.nodeValue) {
      match.nodeValue = node.nodeValue;
    }
  });
  while (old.childNodes.length > wanted.length) old.lastChild?.remove();
}

/** @type {(old: Element, fresh: Element) => void} */
function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    // The reader, not an update, opens and closes a `details` element.
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** @param {number} value */
export const number = (value) => value.toLocaleString("en");

/** As the commands write a duration. @param {number} seconds */
export function span(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  return `${Math.floor(whole / 3600)}h ${Math.floor((whole % 3600) / 60)}m`;
}

/** @param {string | number} time */
export const clock = (time) => new Date(time).toTimeString().slice(0, 8);

/** @param {string | number} time */
export const day = (time) => new Date(time).toLocaleDateString("en", { month: "short", day: "numeric" });

/** With the year, unless that is this one. @param {string} time */
export function dateAndTime(time) {
  const year = new Date(time).getFullYear();
  return `${day(time)}${year === new Date().getFullYear() ? "" : `, ${year}`} ${clock(time)}`;
}

/** Prices have no currency. @param {number} value */
export const money = (value) => value.toLocaleString("en", value < 1 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 });
