// Streams the conversation, keeps the draft, and sends without leaving the page.
const byId = (id) => document.getElementById(id);
const log = byId("log");
const composer = byId("composer");
const page = document.documentElement;

const parse = (html) => Object.assign(document.createElement("template"), { innerHTML: html }).content;
const toEnd = () => scrollTo(0, page.scrollHeight);

function stayingAtTheEnd(change) {
  const wasThere = page.scrollHeight - scrollY - innerHeight < 80;
  change();
  if (wasThere) toEnd();
}

// The conversation

const asRendered = new WeakMap([...(log?.children ?? [])].map((block) => [block, block.outerHTML]));

// A block that has not changed is left alone, with its focus, selection and typed text.
function show({ first, html }) {
  const blocks = [...parse(html).children];
  const ids = new Set(blocks.map((block) => block.id));
  const stale = [...log.children].filter((block) => !(block.dataset.step < first));
  const present = new Map(stale.map((block) => [block.id, block]));
  let previous = log.children[log.children.length - stale.length - 1];
  const news = [];
  stale.filter((block) => !ids.has(block.id)).forEach((block) => block.remove());
  for (let block of blocks) {
    const old = present.get(block.id);
    const isCard = old?.querySelector("article"); // Only the time until it expires changes.
    if (old && (isCard || asRendered.get(old) === block.outerHTML)) {
      block = old;
    } else {
      asRendered.set(block, block.outerHTML);
      if (old?.open) block.open = true;
      if (!old && "announce" in block.dataset) news.push(block.textContent);
      old?.remove();
    }
    if ((previous ? previous.nextElementSibling : log.firstElementChild) !== block) {
      previous ? previous.after(block) : log.prepend(block);
    }
    previous = block;
  }
  if (news.length) byId("announcer").textContent = news.join(" ").slice(0, 2000);
  byId("busy").hidden = !byId("working");
}

function showDraft({ html }) {
  const draft = byId("draft");
  if (!draft) return;
  draft.innerHTML = html;
  asRendered.delete(draft);
}

let source, reopening;

// A browser has only six connections to a host, so a hidden tab gives up its own.
function follow() {
  source?.close();
  clearTimeout(reopening);
  if (document.hidden) return;
  source = new EventSource(log.dataset.events);
  const on = (name, handle) => source.addEventListener(name, (event) => {
    byId("connection").textContent = "";
    stayingAtTheEnd(() => handle(JSON.parse(event.data)));
  });
  on("blocks", show);
  on("draft", showDraft);
  on("reload", () => location.reload());
  source.onerror = () => {
    source.close();
    byId("connection").textContent = "The connection is lost. Trying again…";
    reopening = setTimeout(reconnect, 1500);
  };
}

// An EventSource does not tell a refusal from an outage.
async function reconnect() {
  const answer = await fetch(log.dataset.events, { method: "HEAD" }).catch(() => null);
  [401, 404].includes(answer?.status) ? location.reload() : follow();
}

async function loadDiff({ target }) {
  const link = target.open && target.querySelector("a.changes");
  const answer = link && (await fetch(link.href).catch(() => null));
  if (!answer?.ok) return;
  const changes = parse(await answer.text()).getElementById("changes");
  changes.removeAttribute("id");
  link.parentElement.replaceWith(changes);
}

// The composer

const REFUSALS = {
  401: "You are signed out. Sign in again, and your draft will be here.",
  403: "This page belongs to an earlier sign-in. Reload it, and send again.",
  413: "That is too large to send.",
};

// Returns the path of the page that shows the result, or nothing if it failed.
async function post(form, body) {
  let problem = "That may not have arrived. Send it again: it counts only once.";
  try {
    const answer = await fetch(form.action, { method: "POST", body, headers: { Accept: "application/json" } });
    const said = await answer.json().catch(() => ({}));
    problem = said.path ? "" : REFUSALS[answer.status] ?? (typeof said.error === "string" ? said.error : problem);
    return said.path;
  } catch {
    return null;
  } finally {
    byId("problem").textContent = problem;
  }
}

function goTo(path) {
  const address = new URL(composer.dataset.root + path, location);
  if (log && address.pathname === new URL(composer.action).pathname) toEnd();
  else location.assign(address);
}

function enhanceComposer() {
  const { text, key, files } = composer.elements;
  const limits = composer.dataset;
  const place = `draft ${limits.who} ${composer.action}`;
  let chosen = [];
  let isSending = false;

  function save() {
    try {
      if (text.value) sessionStorage.setItem(place, JSON.stringify({ text: text.value, key: key.value }));
      else sessionStorage.removeItem(place);
    } catch {
      // Storage is off or full. The draft is still in its field.
    }
  }

  function restore() {
    try {
      const saved = JSON.parse(sessionStorage.getItem(place));
      if (!saved) return;
      const offered = text.value;
      text.value = saved.text.includes(offered) ? saved.text : offered.includes(saved.text) ? offered : `${saved.text}\n\n${offered}`;
      key.value = saved.key;
    } catch {
      // As in `save`.
    }
  }

  function choose(list) {
    const large = list.find((file) => file.size > limits.largestFile);
    const total = list.reduce((sum, file) => sum + file.size, 0);
    const isOver = large || list.length > limits.mostFiles || total > limits.largestUpload;
    const rule = byId("limits").firstChild.textContent;
    byId("problem").textContent = isOver ? `${large ? `${large.name} is too large` : "That is too much"}. ${rule}` : "";
    if (isOver) return;
    chosen = list;
    byId("chosen").replaceChildren(...chosen.map((file) => {
      const item = document.createElement("li");
      const button = item.appendChild(document.createElement("button"));
      Object.assign(button, { type: "button", textContent: file.name, ariaLabel: `Remove ${file.name}` });
      button.onclick = () => {
        choose(chosen.filter((other) => other !== file));
        text.focus();
      };
      return item;
    }));
  }

  async function send(event) {
    event.preventDefault();
    if (isSending || !(text.value.trim() || chosen.length)) return;
    const [body, sentText, sentFiles] = [new FormData(composer), text.value, chosen];
    body.delete("files");
    sentFiles.forEach((file) => body.append("files", file));
    isSending = true;
    const path = await post(composer, body);
    isSending = false;
    if (!path) return;
    // What was typed or chosen meanwhile stays.
    if (text.value.startsWith(sentText)) text.value = text.value.slice(sentText.length);
    choose(chosen.filter((file) => !sentFiles.includes(file)));
    key.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
    save();
    goTo(path);
  }

  const hasKeyboard = matchMedia("(hover: hover) and (pointer: fine)");
  composer.classList.add("enhanced");
  composer.addEventListener("submit", send);
  text.addEventListener("input", save);
  text.addEventListener("keydown", (event) => {
    // Safari ends a composition before its Enter arrives, and marks that key with 229.
    const isComposing = event.isComposing || event.keyCode === 229;
    if (event.key !== "Enter" || event.shiftKey || isComposing) return;
    if (!(hasKeyboard.matches || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    composer.requestSubmit();
  });
  text.addEventListener("paste", ({ clipboardData }) => {
    if (!clipboardData.getData("text/plain")) choose([...chosen, ...clipboardData.files]);
  });
  files.addEventListener("change", () => {
    choose([...chosen, ...files.files]);
    files.value = "";
  });
  restore();
  save();
  text.setSelectionRange(text.value.length, text.value.length);
  // Or a reload would fill in `?text=` again.
  const address = new URL(location);
  address.searchParams.delete("text");
  history.replaceState(null, "", address);
  if (hasKeyboard.matches) text.focus({ preventScroll: true });
}

if (composer) enhanceComposer();
log?.addEventListener("toggle", loadDiff, true);
if (log?.dataset.events) {
  log.addEventListener("submit", async (event) => {
    if (!event.target.matches(".quick")) return;
    event.preventDefault();
    await post(event.target, new URLSearchParams(new FormData(event.target)));
  });
  document.addEventListener("visibilitychange", follow);
  follow();
  if (!document.querySelector("main > .banner")) {
    addEventListener("load", toEnd);
    toEnd();
  }
}
