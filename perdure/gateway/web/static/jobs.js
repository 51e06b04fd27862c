// Numbers the editor's lines, and shows how a proof run ended without a reload by hand.

function numberLines(text, gutter) {
  const marked = gutter.dataset.marked.split(" ").map(Number);
  const follow = () => { gutter.scrollTop = text.scrollTop; };
  const fill = () => {
    const count = text.value.split("\n").length;
    while (gutter.children.length > count) gutter.lastChild.remove();
    while (gutter.children.length < count) {
      const line = gutter.appendChild(document.createElement("div"));
      line.textContent = gutter.children.length;
      line.classList.toggle("bad", marked.includes(gutter.children.length));
    }
    follow();
  };
  gutter.hidden = false;
  text.addEventListener("input", fill);
  text.addEventListener("scroll", follow);
  fill();
  for (const link of document.querySelectorAll("a[data-line]")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const lines = text.value.split("\n"), index = link.dataset.line - 1;
      const start = lines.slice(0, index).reduce((sum, line) => sum + line.length + 1, 0);
      text.focus();
      text.setSelectionRange(start, start);
      text.scrollTop = (index - 3) * gutter.firstChild.offsetHeight;
    });
  }
}

async function awaitProof(form) {
  const asked = new URL(form.dataset.waiting, location);
  for (let status; !status || status === form.dataset.status; ) {
    await new Promise((wake) => setTimeout(wake, 1000));
    status = await fetch(asked).then((response) => response.ok && response.text(), () => null);
  }
  location.reload();
}

const gutter = document.querySelector(".gutter"), form = document.querySelector("[data-waiting]");
if (gutter) numberLines(document.getElementById("text"), gutter);
if (form) awaitProof(form);
