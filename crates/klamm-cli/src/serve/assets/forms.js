// What is ticked and typed stays, across pages, refreshes and a sign-in, until the tab is closed or its job has run.
// A button waits while something that would change its meaning is typed and not yet applied.

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */

/**
 * What the browser's own storage would not take.
 * @type {Map<string, string>}
 */
const overflow = new Map();

/**
 * @param {string} key
 * @returns {string[] | null}
 */
function recall(key) {
  try {
    return JSON.parse(overflow.get(key) ?? sessionStorage.getItem(key) ?? "null");
  } catch {
    return null;
  }
}

/**
 * @param {string} key
 * @param {string[] | null} value
 */
function keep(key, value) {
  try {
    overflow.delete(key);
    sessionStorage.removeItem(key);
    if (value) sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    overflow.set(key, JSON.stringify(value));
  }
}

/** @type {(root: Element | Document, selector?: string) => Control[]} */
const controls = (root, selector = "input:not([type=hidden]), select, textarea") => [
  .../** @type {NodeListOf<Control>} */ (root.querySelectorAll(selector)),
];

/**
 * @param {Control} control
 * @returns {control is HTMLInputElement & { type: "checkbox" }}
 */
const isTick = (control) => control.type === "checkbox";

/** @type {(control: Control) => string} */
const typed = (control) => (isTick(control) ? String(control.checked) : control.value);

/** @param {Control} control */
function isChanged(control) {
  if (!(control instanceof HTMLSelectElement)) return control.value !== control.defaultValue.replace(/[\r\n]/g, "");
  return control.value !== ([...control.options].find((option) => option.defaultSelected)?.value ?? "");
}

/**
 * Whether a part is the filters, with somebody at work in them.
 * @param {Element} part
 */
export function isBeingFilled(part) {
  return part.matches("#filters") && (part.matches(":focus-within") || controls(part).some(isChanged));
}

/** @type {(selector: string, isShown: boolean) => void} */
const show = (selector, isShown) => void document.querySelector(selector)?.toggleAttribute("hidden", !isShown);

/** @type {(form: Element) => HTMLInputElement[]} */
const boxes = (form) => controls(form, "[type=checkbox][name=id]").filter(isTick);

/** @type {(form: Element) => string[]} */
const ticks = (form) => recall(`ticks ${form.getAttribute("data-ticks")}`) ?? [];

/** @type {(form: Element, ids: string[]) => void} */
const keepTicks = (form, ids) => keep(`ticks ${form.getAttribute("data-ticks")}`, ids);

/** @param {Element} form */
function showTicks(form) {
  const ids = new Set(ticks(form));
  for (const box of boxes(form)) box.checked = ids.has(box.value);
  const here = boxes(form).filter((box) => box.checked).length;
  for (const all of controls(form, "[data-all]").filter(isTick)) all.checked = here > 0 && here === boxes(form).length;
  const elsewhere = ids.size > here ? `, ${ids.size - here} not on this page` : "";
  const text = ids.size ? `${ids.size} selected${elsewhere}` : "";
  const status = form.querySelector("#ticked");
  if (status && status.textContent !== text) status.textContent = text;
  form.toggleAttribute("data-ticked", ids.size > 0);
  show("#untick", ids.size > 0);
}

function holdButtons() {
  const isUnapplied = controls(document, "#filters input:not([type=hidden]), #filters select").some(isChanged);
  const bulk = document.querySelectorAll("#actions button, #groups button");
  for (const button of bulk) button.toggleAttribute("disabled", isUnapplied);
  show("#unapplied", isUnapplied && bulk.length > 0);

  const isUnpreviewed = controls(document, "[data-planned]").some((it) => typed(it).trim() !== it.dataset.planned);
  document.querySelector("[data-confirms]")?.toggleAttribute("disabled", isUnpreviewed);
  show("#unpreviewed", isUnpreviewed);
  if (isUnpreviewed) document.querySelector(".options")?.setAttribute("open", "");
}

function estimate() {
  const rate = document.querySelector("input[data-letters]");
  if (!(rate instanceof HTMLInputElement)) return;
  const seconds = Number(rate.dataset.letters) / rate.valueAsNumber;
  const [size, unit] = seconds >= 7200 ? [3600, "h"] : seconds >= 120 ? [60, "min"] : [1, "s"];
  const text = seconds > 0 && seconds < Infinity ? `This takes about ${Math.ceil(seconds / size)} ${unit}.` : "";
  document.querySelector("#estimate")?.replaceChildren(rate.value ? text : "This goes as fast as Kafka takes it.");
}

/** A job's page outlives the job, so the way back to its editor or queue is kept here. */
function keepWayBack() {
  const key = `from ${location.pathname}`;
  const from = document.querySelector("[data-came-from]")?.getAttribute("data-came-from");
  if (from) keep(key, [from]);
  const known = recall(key)?.[0];
  if (known) document.querySelector("[data-way-back]")?.setAttribute("href", known);
  if (known) show("[data-way-back]", true);
}

/** Only once, so that a later look at a job takes nothing that was ticked since. */
function forgetWhatWasUsed() {
  const used = document.querySelector("[data-forgets]")?.getAttribute("data-forgets");
  if (!used || recall(`used ${location.pathname}`)) return;
  keep(`used ${location.pathname}`, []);
  for (const kind of ["ticks", "typed"]) keep(`${kind} ${used}`, null);
}

/** @param {Element} form */
function fillIn(form) {
  const kept = recall(`typed ${form.getAttribute("data-keep")}`) ?? [];
  for (const control of controls(form)) {
    const value = kept.find((field) => field.startsWith(`${control.name}=`))?.slice(control.name.length + 1);
    if (value === undefined || value === typed(control)) continue;
    if (isTick(control)) control.checked = value === "true";
    else control.value = value;
  }
}

/** Puts back what was ticked and typed, in a page or part that is new. */
export function restore() {
  forgetWhatWasUsed();
  keepWayBack();
  document.querySelectorAll("form[data-keep]").forEach(fillIn);
  document.querySelectorAll("form[data-ticks]").forEach(showTicks);
  holdButtons();
  estimate();
}

addEventListener("input", ({ target }) => {
  if (!(target instanceof Element)) return;
  const kept = target.closest("form[data-keep]");
  if (kept) {
    const fields = controls(kept).map((control) => `${control.name}=${typed(control)}`);
    keep(`typed ${kept.getAttribute("data-keep")}`, fields);
  }
  const list = target.closest("form[data-ticks]");
  if (list && target instanceof HTMLInputElement) {
    const changed = (target.hasAttribute("data-all") ? boxes(list) : [target]).map((box) => box.value);
    const others = ticks(list).filter((id) => !changed.includes(id));
    keepTicks(list, target.checked ? [...others, ...changed] : others);
  }
  restore();
});

addEventListener("click", ({ target }) => {
  if (!(target instanceof Element)) return;
  const form = target.closest("form");
  if (form && target.matches("#undo")) keep(`typed ${form.getAttribute("data-keep")}`, null);
  if (form && target.matches("#untick")) {
    keepTicks(form, []);
    showTicks(form);
  }
});

// Enter in an option must not press the button that writes.
addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.target instanceof Element && event.target.matches("[data-planned]"))) return;
  event.preventDefault();
  document.getElementById("revise")?.click();
});

addEventListener("formdata", (event) => {
  const { target, formData } = /** @type {FormDataEvent} */ (event);
  if (!(target instanceof Element && target.hasAttribute("data-ticks"))) return;
  formData.delete("id");
  for (const id of ticks(target)) formData.append("id", id);
});

addEventListener("submit", ({ target }) => {
  if (target instanceof Element && target.matches("[action='/sign-out']")) sessionStorage.clear();
});

addEventListener("pageshow", restore);
