// Renews a run's page while it has #live. Elements are changed in place, so that focus, typed text,
// open details and the reader's place stay as they are.

const main = document.querySelector("main");
const followsEnd = !new URL(location).searchParams.has("from");
const KEPT_STEPS = 20;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  // An element that is moved loses focus, so one is kept only where the order allows it.
  const waiting = [...old.childNodes];
  for (const node of [...fresh.childNodes]) {
    const index = isNamed(node) ? waiting.findIndex(each => isSame(each, node)) : nextLike(waiting, node);
    if (index < 0) {
      old.insertBefore(node, waiting[0] ?? null);
      continue;
    }
    for (const gone of waiting.splice(0, index)) gone.remove();
    patch(waiting.shift(), node);
  }
  for (const gone of waiting) gone.remove();
}

const idOf = node => node.getAttribute?.("id") ?? null;
const isNamed = node => idOf(node) !== null;
const isSame = (one, other) => one.nodeName === other.nodeName && idOf(one) === idOf(other);

// Text matches only the next node, and an element without an id none beyond the next id.
function nextLike(nodes, node) {
  const isText = node.nodeType !== Node.ELEMENT_NODE;
  const index = nodes.findIndex(each => isText || isNamed(each) || isSame(each, node));
  return index >= 0 && isSame(nodes[index], node) ? index : -1;
}

function show(fresh) {
  const places = [...main.querySelectorAll("[id]:not(section, #draft)")]
    .map(element => [element, element.getBoundingClientRect()])
    .filter(([, box]) => scrollY > 0 && box.bottom > 0);
  const confirmation = document.getElementById("confirmation"); // The gateway says it only once.
  if (confirmation) fresh.prepend(confirmation.cloneNode(true));
  patch(main, fresh);
  const [anchor, box] = places.find(([element]) => element.isConnected) ?? [];
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - box.top);
}

// A page has only so many steps. Those that were scrolled past and left alone make room for new ones.
function firstStep() {
  const steps = [...main.querySelectorAll("[data-step]")];
  const isNeeded = (step, index) =>
    !followsEnd ||
    steps.length - index <= KEPT_STEPS ||
    step.getBoundingClientRect().bottom > -innerHeight ||
    step.matches(":focus-within, :has([open])");
  return steps.find(isNeeded)?.dataset.step ?? 1;
}

async function renew(live) {
  const url = new URL(location);
  url.searchParams.set("from", firstStep());
  const headers = { "If-None-Match": live.dataset.stamp };
  const answer = await fetch(url, { headers, signal: AbortSignal.timeout(30_000) });
  if (answer.status === 304) return;
  if (answer.status === 401 || answer.status === 404) return location.reload();
  if (!answer.ok) throw new Error(answer.statusText);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const each of page.querySelectorAll("noscript")) each.remove();
  show(page.querySelector("main"));
}

main.addEventListener("click", event => {
  const step = document.getElementById(event.target.dataset.shown);
  if (!step) return;
  event.preventDefault();
  location.hash = step.id;
});

for (let pause = 1000; document.getElementById("live"); ) {
  await new Promise(resolve => setTimeout(resolve, pause));
  if (document.hidden) continue;
  const began = performance.now();
  const failed = await renew(document.getElementById("live")).then(() => false, () => true);
  document.body.classList.toggle("is-offline", failed);
  // A page that is slow to make is asked for less often.
  pause = failed ? 3000 : Math.min(Math.max(1000, 4 * (performance.now() - began)), 10_000);
}
