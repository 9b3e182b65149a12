// Uses the page as a reader would, through events alone, and writes down what it sees.
{
  const seen = { errors: [], title: document.title, scripts: document.scripts.length };
  addEventListener("error", (event) => seen.errors.push(event.message));
  addEventListener("securitypolicyviolation", (event) => seen.errors.push(event.blockedURI));

  const visible = (selector) => [...document.querySelectorAll(selector)].filter((x) => x.checkVisibility());
  const saying = (selector, words) => visible(selector).find((x) => x.textContent.includes(words));
  const click = (element) => element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  const go = (name) => {
    location.hash = name;
    dispatchEvent(new Event("hashchange"));
  };
  seen.words = visible("svg text").map((x) => x.textContent.trim());

  if (document.title.startsWith("TinyNet")) {
    click(saying("aside .origin", "h = h * 2"));
    seen.litIn = {};
    for (const tab of document.querySelectorAll("nav a")) {
      go(tab.hash);
      seen.litIn[tab.hash.slice(1)] = visible("main .lit").map((x) => x.dataset.words?.split("|")[0] ?? x.tagName);
    }

    go("forward");
    click(saying(".box", "clip"));
    seen.litLines = visible("aside .lit").map((x) => x.textContent);

    const search = document.querySelector("#search");
    search.value = "SLOPE";
    search.dispatchEvent(new Event("input"));
    seen.found = document.querySelector("#found").value;

    seen.boxes = [visible(".box").length];
    click(visible(".frame.while text")[0]);
    seen.boxes.push(visible(".box").length);
    click(saying(".folded", "while"));
    seen.boxes.push(visible(".box").length);

    const bounds = () => visible("svg")[0].getBoundingClientRect(), start = bounds();
    for (const [type, clientX, clientY] of [["down", 900, 500], ["move", 930, 460], ["up", 930, 460]]) {
      visible(".canvas")[0].dispatchEvent(new PointerEvent(`pointer${type}`, { clientX, clientY }));
    }
    seen.dragged = [bounds().x - start.x, bounds().y - start.y].map(Math.round);
    click(document.querySelector("#zoom-in"));
    seen.zoomed = bounds().width / start.width;

    const paper = () => getComputedStyle(visible("svg polygon")[0]).fill;
    seen.papers = [paper()];
    click(document.querySelector("#theme"));
    seen.papers.push(paper());
  }

  seen.requests = performance.getEntriesByType("resource").map((entry) => entry.name);
  document.body.replaceChildren(Object.assign(document.createElement("pre"), { id: "seen", textContent: JSON.stringify(seen) }));
}
