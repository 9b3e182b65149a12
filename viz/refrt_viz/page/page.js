"use strict";

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const HINT = "Drag or scroll to pan, and hold Ctrl to zoom. Click a folded box to open it, and a frame's title to close it.";

let section; // The one that is showing.
let matches = []; // What the search has found in it.

// Panning and zooming. Each sheet remembers its own place.

const sheet = () => one(".canvas:not([hidden]) .sheet:not([hidden])", section);

function place(x, y, scale) {
  sheet().view = { x, y, scale };
  sheet().style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
}

function fit(isWhole) {
  const { offsetWidth: width, offsetHeight: height } = sheet();
  const across = Math.min(1, section.clientWidth / width);
  // Unless asked, do not shrink a tall picture until it cannot be read. Show its top instead.
  const scale = Math.min(across, Math.max(section.clientHeight / height, isWhole ? 0 : 0.8));
  place((section.clientWidth - width * scale) / 2, 0, scale);
}

function pan(dx, dy) {
  const { x, y, scale } = sheet().view;
  place(x + dx, y + dy, scale);
}

function zoom(factor, atX = section.clientWidth / 2, atY = section.clientHeight / 2) {
  const { x, y, scale } = sheet().view;
  factor = Math.min(Math.max(scale * factor, 0.02), 6) / scale;
  place(atX + (x - atX) * factor, atY + (y - atY) * factor, scale * factor);
}

function reveal(element) {
  if (!element) return;
  if (!element.closest(".sheet")) return element.scrollIntoView({ block: "nearest" });
  const shape = element.getBoundingClientRect(), area = section.getBoundingClientRect();
  const shift = (low, high, size) =>
    shape[low] >= area[low] && shape[high] <= area[high] ? 0
      : area[low] + Math.max(20, (area[size] - shape[size]) / 2) - shape[low];
  pan(shift("left", "right", "width"), shift("top", "bottom", "height"));
}

// Showing a section, and one of its sheets or its text.

const showing = () => sheet() ?? one(".text", section);

function refresh() {
  const canvas = one(".canvas", section), text = one(".text", section), current = sheet();
  if (text) text.hidden = Boolean(current);
  if (current && !current.view) fit(false);
  for (const id of ["#zoom-in", "#zoom-out", "#fit", "#hint"]) one(id).hidden = !current;
  one("#as-text").hidden = !(canvas && text);
  one("#as-text").textContent = current ? "Show IR" : "Show picture";
  one("#back").hidden = !current?.cameFrom;
  one("#back").textContent = `Close ${current?.dataset.title}`;
  one("#fold").hidden = !current || Boolean(current.cameFrom) || !foldedSheet();
  one("#fold").textContent = current === foldedSheet() ? "Unfold" : "Fold all";
  one("#about").textContent = section.dataset.about;
  one("#hint").textContent = HINT;
  if (one("#search").value) search();
}

function showSheet(next, id) {
  for (const other of all(".sheet", section)) other.hidden = other !== next;
  refresh();
  reveal(one(id ? `[data-id="${id}"]` : ".lit", next));
}

function showSection() {
  const named = (name) => all("section").find((other) => `#${other.dataset.name}` === name);
  section = named(location.hash) ?? named("#forward");
  for (const other of all("section")) other.hidden = other !== section;
  for (const tab of all("nav a")) tab.toggleAttribute("aria-current", named(tab.hash) === section);
  if (one(".sheet", section) && !one(".sheet:not([hidden])", section)) one(".sheet", section).hidden = false;
  refresh();
  reveal(one(".lit", showing()));
}

// Folding. A frame has the same id as the box that it folds into, which sits in another sheet.

const foldedSheet = () => all(".sheet", section).slice(1, 2).find((other) => other.dataset.title === "folded");
const sheetWith = (selector) => all(".sheet", section).find((other) => one(selector, other));

function open(box) {
  const next = sheetWith(`.frame:not(.box)[data-id="${box.dataset.id}"]`);
  if (!next) {
    one("#hint").textContent = "The page holds no picture of this part. `refrt draw --focus` can draw it.";
    return;
  }
  if (next !== one(".sheet", section)) next.cameFrom ??= { sheet: sheet(), id: box.dataset.id };
  showSheet(next, box.dataset.id);
}

function close(frame) {
  const selector = `.folded[data-id="${frame.dataset.id}"]`;
  const folded = all(".sheet", section).filter((other) => other !== foldedSheet()).find((other) => one(selector, other));
  showSheet(folded ?? foldedSheet() ?? sheet(), frame.dataset.id);
}

// Lighting up what has the same origin, or what a search finds.

const numbers = (list) => (list ? list.split(" ") : []);

function light(elements) {
  for (const element of all(".lit")) element.classList.remove("lit");
  for (const element of elements) element.classList.add("lit");
}

function select(element) {
  const chosen = new Set(numbers(element?.dataset.from));
  const isChosen = (other) => [other.dataset.from, other.dataset.under].flatMap(numbers).some((n) => chosen.has(n));
  one("#search").value = one("#found").value = "";
  light(all("[data-from]").filter(isChosen));
  if (element) reveal(one(".lit", element.closest("aside") ? showing() : one("aside")));
}

function search() {
  const query = one("#search").value.trim().toLowerCase();
  const words = (element) => element.dataset.words ?? element.textContent.toLowerCase();
  matches = query ? all("[data-words]:not(.panel), .code > div, summary, pre", showing()).filter((x) => words(x).includes(query)) : [];
  one("#found").value = query && `${matches.length} found`;
  light(matches);
}

function nextMatch() {
  if (!matches.length) return;
  matches[0].closest("details")?.setAttribute("open", "");
  reveal(matches[0]);
  matches.push(matches.shift());
}

// Events.

for (const canvas of all(".canvas")) {
  let last = null, distance = 0;
  canvas.onpointerdown = (event) => { last = event; distance = 0; };
  canvas.onpointerup = canvas.onpointerleave = () => { last = null; };
  canvas.onpointermove = (event) => {
    if (!last) return;
    const dx = event.clientX - last.clientX, dy = event.clientY - last.clientY;
    pan(dx, dy);
    distance += Math.hypot(dx, dy);
    last = event;
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    const area = canvas.getBoundingClientRect();
    if (!event.ctrlKey && !event.metaKey) pan(-event.deltaX, -event.deltaY);
    else zoom(Math.exp(-event.deltaY / 300), event.clientX - area.left, event.clientY - area.top);
  };
  canvas.onclick = (event) => {
    const shape = event.target.closest("[data-id]");
    if (distance > 4) return; // It was a drag.
    if (shape?.matches(".folded")) open(shape);
    else if (shape?.matches(".frame")) close(shape);
    else select(shape);
  };
}

for (const list of all("aside, .text")) {
  list.onclick = (event) => select(event.target.closest("[data-from]"));
  list.onkeydown = (event) => event.key === "Enter" && event.target.matches(".origin") && select(event.target);
}

one("#search").oninput = () => { search(); nextMatch(); };
one("#search").onkeydown = (event) => event.key === "Enter" && nextMatch();
one("#zoom-in").onclick = () => zoom(1.3);
one("#zoom-out").onclick = () => zoom(1 / 1.3);
one("#fit").onclick = () => fit(true);
one("#back").onclick = () => showSheet(sheet().cameFrom.sheet, sheet().cameFrom.id);
one("#fold").onclick = () => showSheet(sheet() === foldedSheet() ? one(".sheet", section) : foldedSheet());
one("#as-text").onclick = () => { one(".canvas", section).toggleAttribute("hidden"); showSection(); };

const theme = document.documentElement.dataset;
theme.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
one("#theme").onclick = () => { theme.theme = theme.theme === "dark" ? "light" : "dark"; };

onhashchange = showSection;
showSection();
