// Keeps an open page current: fetches it again, and changes only the nodes that differ. What has been typed, the
// focus, a selection and the scroll position belong to nodes that stay, so they stay too.

const PAUSE_MS = 3000;
const PATIENCE_MS = 20000;
/** A slow server is asked less often: it rests this many times as long as it took. */
const REST_FACTOR = 4;

/** @param {Node} node */
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  // A link with no id that leads somewhere else is another link, or it would change under the reader's focus.
  return `${node.nodeName} ${node.id || node.getAttribute("href")}`;
}

/**
 * Whether taking the node away would take the focus or an unsent note with it.
 * @param {Node} node
 */
function isInUse(node) {
  if (!(node instanceof Element) || node.id === "") return false;
  const notes = /** @type {NodeListOf<HTMLTextAreaElement>} */ (node.querySelectorAll("details[open] textarea"));
  return node.contains(document.activeElement) || [...notes].some((note) => note.value !== "");
}

/**
 * @param {Node} shown
 * @param {Node} fresh
 */
function update(shown, fresh) {
  if (shown instanceof Element && fresh instanceof Element) {
    updateAttributes(shown, fresh);
    updateChildren(shown, fresh);
  } else if (shown.nodeValue !== fresh.nodeValue) {
    shown.nodeValue = fresh.nodeValue;
  }
}

/**
 * @param {Element} shown
 * @param {Element} fresh
 */
function updateAttributes(shown, fresh) {
  const names = new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()]);
  // These are the reader's: what is unfolded, and the size that a note's box was dragged to.
  names.delete("open");
  names.delete("style");
  // A decision is about what its maker saw when they began it. The server refuses it if that has changed.
  if (shown.matches("details[open] [data-seen], [data-seen]:checked")) names.delete("value");
  for (const name of names) {
    const value = fresh.getAttribute(name);
    if (value === null) shown.removeAttribute(name);
    else if (value !== shown.getAttribute(name)) shown.setAttribute(name, value);
  }
}

/**
 * Never moves a node, since a node that is moved loses the focus.
 * @param {Element} shown
 * @param {Element} fresh
 */
function updateChildren(shown, fresh) {
  const waiting = [...shown.childNodes];
  for (const wanted of Array.from(fresh.childNodes)) {
    const name = identity(wanted);
    const index = waiting.findIndex((node) => identity(node) === name);
    if (index < 0) {
      shown.insertBefore(wanted, waiting[0] ?? null);
    } else {
      waiting.splice(0, index).forEach(retire);
      update(waiting.splice(0, 1)[0], wanted);
    }
  }
  waiting.forEach(retire);
}

/** @param {ChildNode} node */
function retire(node) {
  if (node instanceof Element && isInUse(node)) node.classList.add("outdated");
  else node.remove();
}

/**
 * Scrolls by as much as the change moves the focused element, if that is in view.
 * @param {Element} main
 * @param {() => void} change
 */
function holdingFocusStill(main, change) {
  const focused = main.querySelector(":focus");
  const before = focused?.getBoundingClientRect();
  change();
  if (focused?.isConnected && before !== undefined && before.bottom > 0 && before.top < innerHeight) {
    scrollBy(0, focused.getBoundingClientRect().top - before.top);
  }
}

/**
 * @param {Element} main
 * @returns {Promise<string>} What keeps the page from being current, if anything.
 */
async function refresh(main) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) return `The server answers ${response.status}, so this page may be out of date.`;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main[data-live]");
  if (fresh === null) return "Your session has ended. Reload the page to sign in.";
  document.title = page.title;
  holdingFocusStill(main, () => update(main, fresh));
  return "";
}

/** @param {number} milliseconds */
async function rest(milliseconds) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  if (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * @param {Element} main
 * @param {Element} banner
 */
async function keepCurrent(main, banner) {
  for (let took = 0; ; ) {
    await rest(Math.min(Math.max(PAUSE_MS, took * REST_FACTOR), PATIENCE_MS));
    const began = performance.now();
    const trouble = await refresh(main).catch(() => "The server does not answer, so this page may be out of date.");
    took = performance.now() - began;
    if (banner.textContent !== trouble) banner.textContent = trouble;
  }
}

const main = document.querySelector("main[data-live]");
const banner = document.querySelector("#stale");
const pinned = main?.getAttribute("data-pinned");
if (pinned) history.replaceState(null, "", pinned);
document.documentElement.classList.add("scripted");
document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement) || !target.matches(".select-all")) return;
  for (const field of target.form?.elements ?? []) {
    if (field instanceof HTMLInputElement && field.type === "checkbox") field.checked = true;
  }
});
if (main !== null && banner !== null) void keepCurrent(main, banner);
