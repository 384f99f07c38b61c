// Keeps a page up to date. The server makes all the markup, and every link and form works without this script.

import { isBeingFilled, restore } from "./forms.js";

/** The console answers within seconds, even when Kafka does not. */
const PAGE_PATIENCE = 15_000;

/** A history takes a reading of the ledger. */
const PART_PATIENCE = 300_000;

/**
 * Each live part as the server sent it, before any script or person changed it.
 * @type {WeakMap<Element, string>}
 */
const served = new WeakMap();

/** @type {(ms: number) => Promise<void>} */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * A page of the console, whatever its status. What a proxy answers in its place is none.
 * @param {string} url
 * @param {number} patience
 */
async function fetchPage(url, patience) {
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(patience) });
    const main = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main[data-phase]");
    return main instanceof HTMLElement ? { main, status: response.status } : null;
  } catch {
    return null;
  }
}

/** @param {Element} part */
function holdsSelection(part) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
}

/**
 * What a control does, which tells its twin in a newer page wherever that has moved to.
 * @param {Element} control
 */
function purpose(control) {
  const isTick = control.matches("[type=checkbox]");
  const names = ["href", "formaction", "name", "aria-label", ...(isTick ? ["value"] : [])];
  const label = control.matches("button") ? control.textContent : "";
  const action = control.closest("form")?.getAttribute("action");
  return JSON.stringify([control.tagName, label, action, ...names.map((name) => control.getAttribute(name))]);
}

/**
 * Replaces a part, and leaves the keyboard where it was.
 * @param {Element} part
 * @param {Element} next
 */
function replace(part, next) {
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const wanted = focused && purpose(focused);
  part.replaceWith(next);
  const twin = focused && [...next.querySelectorAll(focused.tagName)].find((it) => purpose(it) === wanted);
  if (twin instanceof HTMLElement || twin instanceof SVGElement) twin.focus({ preventScroll: true });
}

/** @param {string} why */
function sayBehind(why) {
  const banner = document.querySelector("#behind");
  banner?.replaceChildren(why);
  banner?.toggleAttribute("hidden", !why);
}

/** @param {HTMLElement} main */
async function refresh(main) {
  const answer = await fetchPage(location.href, PAGE_PATIENCE);
  document.querySelector("#offline")?.toggleAttribute("hidden", answer !== null);
  if (!answer) return;
  const fresh = answer.main;
  sayBehind("");
  if (answer.status >= 500 && main.dataset.phase !== "problem") {
    // What is on the screen is worth more than an error.
    sayBehind(`This page is out of date. ${fresh.querySelector("[role=alert] p")?.textContent ?? ""}`);
  } else if (fresh.dataset.phase !== main.dataset.phase) {
    document.title = fresh.ownerDocument.title;
    document.querySelector(".top")?.replaceWith(fresh.ownerDocument.querySelector(".top") ?? "");
    const filters = main.querySelector("#filters");
    const focused = filters?.querySelector(":focus");
    if (filters && isBeingFilled(filters)) fresh.querySelector("#filters")?.replaceWith(filters);
    replace(main, fresh);
    if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
    start();
  } else {
    main.dataset.refresh = fresh.dataset.refresh ?? "";
    for (const part of main.querySelectorAll("[data-live], [data-load]")) update(part, fresh);
    restore();
  }
}

/**
 * @param {Element} part
 * @param {HTMLElement} fresh
 */
function update(part, fresh) {
  // In a form, `id` would be the field of that name.
  const next = fresh.querySelector(`#${part.getAttribute("id")}`);
  if (!next || next.outerHTML === served.get(part)) return;
  if (part.hasAttribute("data-load")) {
    part.setAttribute("data-version", next.getAttribute("data-version") ?? "");
  } else if (holdsSelection(part)) {
    sayBehind("Updates wait while text is selected.");
  } else if (!part.querySelector(":active") && !isBeingFilled(part)) {
    served.set(next, next.outerHTML);
    replace(part, next);
  }
}

/** @param {HTMLElement} main */
async function keepUp(main) {
  while (main.isConnected && main.dataset.refresh) {
    await sleep(Number(main.dataset.refresh));
    if (!document.hidden) await refresh(main);
  }
}

/**
 * Fills a part from a page of its own, and again whenever the DLQ has changed.
 * @param {Element} part
 */
async function keepLoaded(part) {
  /** @type {string | null | undefined} */
  let version;
  let html = "";
  while (part.isConnected) {
    const began = performance.now();
    if (!document.hidden && !holdsSelection(part) && !(Number(version) >= Number(part.getAttribute("data-version")))) {
      const page = (await fetchPage(part.getAttribute("data-load") ?? "", PART_PATIENCE))?.main;
      const loaded = page?.querySelector(`#${part.getAttribute("id")}`);
      version = loaded?.getAttribute("data-version");
      if (!loaded) {
        const why = page?.querySelector("[role=alert] p")?.textContent ?? "";
        const textContent = `This could not be read, and will be tried again. ${why}`;
        part.querySelector(":scope > p")?.remove();
        part.prepend(Object.assign(document.createElement("p"), { className: "bad", textContent }));
        html = "";
      } else if (loaded.innerHTML !== html) {
        html = loaded.innerHTML;
        part.replaceChildren(...loaded.childNodes);
      }
    }
    // A long reading must leave the brokers alone for most of the time.
    await sleep(Math.max(version ? 500 : 4000, (performance.now() - began) * 3));
  }
}

function start() {
  const main = document.querySelector("main");
  if (!main) return;
  // Back and Reload would send a form again, or fail.
  if (main.dataset.address) history.replaceState(null, "", main.dataset.address + location.hash);
  for (const part of main.querySelectorAll("[data-live]")) served.set(part, part.outerHTML);
  restore();
  void keepUp(main);
  main.querySelectorAll("[data-load]").forEach(keepLoaded);
}

start();
