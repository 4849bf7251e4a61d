"use strict";

const byId = (id) => document.getElementById(id);
const model = JSON.parse(byId("model").textContent);
const view = byId("view");
const SVG = "http://www.w3.org/2000/svg";
const [LEAST_SCALE, MOST_SCALE, ZOOM_STEP] = [0.05, 2, 1.25];
const ROLES = {
  heavy: "multiplies and accumulates",
  op: "computes",
  movement: "rearranges, or works on sizes",
  control: "control flow, sequences and sizes",
  host: "host kernel, run by NumPy",
  unsupported: "has no converter",
};

const state = { stage: null, scale: 1, selected: null, matches: [] };

// Strings among the children become text nodes, so nothing from the model is ever markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child !== null && child !== ""));
  return made;
}

function button(className, onClick, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", onClick);
  return made;
}

const span = (text) => element("span", "", text);
const code = (text) => element("code", "", text);
const pair = ([key, value]) => element("div", "pair", span(key), span(value));
const section = (title, items) =>
  element("section", "", ...(items.length ? [element("h2", "", title), ...items] : []));

// The graph.

function index(stage) {
  for (const card of stage.cards) {
    const words = [card.title, card.result, ...card.sources.flat(), ...card.facts.map((f) => f[1])];
    Object.assign(card, { stage, operands: [], readers: [], paths: [] });
    card.text = words.join("\n").toLowerCase();
  }
  for (const [from, to] of stage.edges) {
    stage.cards[to].operands.push(stage.cards[from]);
    stage.cards[from].readers.push(stage.cards[to]);
  }
}

function drawCard(card) {
  const notes = { host: "host kernel", unsupported: "unsupported" };
  const badge = [card.scope, notes[card.role], card.macs && `${card.macs} MACs`].filter(Boolean);
  const note = badge.length ? element("span", "badge", badge.join(" \u00b7 ")) : null;
  const lines = [element("div", "", element("b", "", card.title), note)];
  if (card.result) lines.push(element("div", "", element("code", "result", card.result)));
  const hidden = card.listed > 1 ? card.sources.length - card.listed : 0;
  for (const [kind, name] of card.sources.slice(0, card.listed - (hidden > 0))) {
    const label = kind === card.title ? null : element("span", "kind", kind);
    lines.push(element("div", "", label, element("code", "tail", element("bdi", "", name))));
  }
  if (hidden) lines.push(element("div", "", code(`and ${hidden + 1} more`)));
  card.element = element("div", `card ${card.role}${card.scope && " scoped"}`, ...lines);
  const [left, top, width, height] = card.box.map((length) => `${length}px`);
  Object.assign(card.element.style, { left, top, width, height });
  card.element.addEventListener("click", () => select(card));
  return card.element;
}

const curveTo = ([x, y], [lastX, lastY]) =>
  `C${lastX} ${(y + lastY) / 2} ${x} ${(y + lastY) / 2} ${x} ${y}`;

// An edge that is too long to follow is a dashed stub at each end.
function drawEdge(from, to, points) {
  const path = document.createElementNS(SVG, "path");
  if (points.length) {
    const curves = points.slice(1).map((point, i) => curveTo(point, points[i]));
    path.setAttribute("d", `M${points[0].join(" ")}${curves.join("")}`);
  } else {
    const [[x, y, width, height], [endX, endY, endWidth]] = [from.box, to.box];
    const [start, end] = [`${x + width - 30} ${y + height}`, `${endX + endWidth - 30} ${endY}`];
    path.setAttribute("d", `M${start}q0 14 22 22M${end}q0 -14 22 -22`);
    path.classList.add("far");
  }
  from.paths.push(path);
  to.paths.push(path);
  return path;
}

function drawSheet(stage) {
  const edges = document.createElementNS(SVG, "svg");
  const sheet = element("div", "sheet", edges);
  for (const [from, to, points] of stage.edges) {
    edges.append(drawEdge(stage.cards[from], stage.cards[to], points));
  }
  for (const card of stage.cards) sheet.append(drawCard(card));
  [sheet.style.width, sheet.style.height] = stage.size.map((length) => `${length}px`);
  return sheet;
}

// Going to another stage keeps to the selected source node, if that stage has it.
function show(stage, card = state.selected && counterparts(state.selected, stage)[0]) {
  select(null);
  state.stage = stage;
  stage.sheet ??= drawSheet(stage);
  byId("extent").replaceChildren(stage.sheet);
  for (const { tab } of model.stages) tab.setAttribute("aria-pressed", tab === stage.tab);
  zoomTo(Math.max(fittingScale(), 0.8));
  drawSummary();
  search();
  select(card ?? null);
  if (stage.cards.length) reveal(card ?? state.matches[0] ?? topmost(stage.cards));
}

const topmost = (cards) => cards.reduce((best, card) => (card.box[1] < best.box[1] ? card : best));

function counterparts(card, stage) {
  if (card.role === "port") {
    return stage.cards.filter((other) => other.role === "port" && other.title === card.title);
  }
  const names = new Set(card.sources.map((source) => source[1]));
  return stage.cards.filter((other) => other.sources.some((source) => names.has(source[1])));
}

function select(card) {
  for (const [item, on] of [[state.selected, false], [card, true]]) {
    item?.element.classList.toggle("selected", on);
    for (const path of item?.paths ?? []) {
      path.classList.toggle("lit", on);
      path.parentNode.append(path); // above the edges that share its lane
    }
  }
  state.selected = card;
  byId("details").replaceChildren(...(card ? details(card) : help()));
  byId("details").scrollTop = 0;
  countMatches();
}

function goTo(card) {
  if (card.stage !== state.stage) return show(card.stage, card);
  select(card);
  reveal(card);
}

// Moving about.

function reveal(card) {
  const [box, frame] = [card.element.getBoundingClientRect(), view.getBoundingClientRect()];
  view.scrollBy(
    (box.left + box.right - frame.left - frame.right) / 2,
    (box.top + box.bottom - frame.top - frame.bottom) / 2,
  );
}

const fittingScale = () => Math.min(view.clientWidth / state.stage.size[0], 1);

// What is under the point `at`, or else in the middle, stays there.
function zoomTo(scale, at) {
  const { sheet, size } = state.stage;
  const frame = view.getBoundingClientRect();
  const [x, y] = at ?? [frame.left + frame.width / 2, frame.top + frame.height / 2];
  const [before, oldScale] = [sheet.getBoundingClientRect(), state.scale];
  state.scale = Math.min(Math.max(scale, LEAST_SCALE), MOST_SCALE);
  sheet.style.transform = `scale(${state.scale})`;
  const extent = byId("extent").style;
  [extent.width, extent.height] = size.map((length) => `${Math.floor(length * state.scale)}px`);
  const [after, growth] = [sheet.getBoundingClientRect(), state.scale / oldScale];
  view.scrollBy(
    after.left + (x - before.left) * growth - x,
    after.top + (y - before.top) * growth - y,
  );
  byId("scale").textContent = `${Math.round(100 * state.scale)}%`;
  drawWindow();
}

function drawMap() {
  const [map, { cards, size }] = [byId("map"), state.stage];
  map.width = map.clientWidth * devicePixelRatio;
  map.height = map.clientHeight * devicePixelRatio;
  const [pen, colours] = [map.getContext("2d"), getComputedStyle(document.body)];
  const [across, down] = [map.width / size[0], map.height / size[1]];
  const urgent = cards.filter((card) => ["heavy", "host", "unsupported"].includes(card.role));
  for (const { role, box: [x, y, width, height] } of [...cards, ...urgent]) {
    pen.fillStyle = colours.getPropertyValue(`--${role}`);
    pen.fillRect(x * across, y * down, Math.max(width * across, 2), Math.max(height * down, 1));
  }
  pen.fillStyle = colours.getPropertyValue("--match");
  for (const { box } of state.matches) pen.fillRect(0, box[1] * down, map.width, 2);
}

function drawWindow() {
  const share = (length) => `${(100 * length) / view.scrollHeight}%`;
  const [top, height] = [share(view.scrollTop), share(view.clientHeight)];
  Object.assign(byId("window").style, { top, height });
}

// Searching. `op:NAME` matches an operator exactly; other words may stand anywhere on a card.

function search() {
  const query = byId("search").value.trim();
  const words = query.toLowerCase().split(/\s+/);
  const fits = query.startsWith("op:")
    ? (card) => card.op === query.slice(3)
    : (card) => words.every((word) => card.text.includes(word));
  for (const card of state.matches) card.element.classList.remove("match");
  state.matches = query ? state.stage.cards.filter(fits) : [];
  for (const card of state.matches) card.element.classList.add("match");
  countMatches();
  drawMap();
}

function countMatches() {
  const [place, count] = [state.matches.indexOf(state.selected) + 1, state.matches.length];
  const text = place ? `${place} of ${count}` : `${count} found`;
  byId("found").textContent = byId("search").value.trim() && text;
}

function nextMatch(step) {
  const { matches, selected } = state;
  const place = matches.indexOf(selected);
  if (matches.length) goTo(matches.at(place < 0 ? Math.min(step, 0) : (place + step) % matches.length));
}

function find(query) {
  byId("search").value = query;
  search();
  if (state.matches.length) goTo(state.matches[0]);
}

// The panels.

function link(card) {
  const subtitle = card.sources[0]?.[1] ?? card.result;
  return button(`link ${card.role}`, () => goTo(card), span(card.title), code(subtitle));
}

function operatorCounts(cards) {
  const counts = new Map();
  for (const { op, role } of cards.filter((card) => card.op)) {
    counts.set(op, { role, count: (counts.get(op)?.count ?? 0) + 1 });
  }
  const rows = [...counts].sort(([, a], [, b]) => b.count - a.count);
  return rows.map(([op, { role, count }]) =>
    button(`pair ${role}`, () => find(`op:${op}`), span(op), span(count)),
  );
}

function drawSummary() {
  const { cards } = state.stage;
  const withRole = (role) => cards.filter((card) => card.role === role);
  const ports = (what) => withRole("port").filter((card) => card.facts[0][1] === what);
  const unsupported = Object.entries(model.unsupported).map(([op, count]) =>
    button("pair unsupported", () => find(`op:${op.replace(/ v\d+$/, "")}`), span(op), span(count)),
  );
  const carried = model.state.map(([name, type, output, update]) =>
    element("div", "source", span(name), code(type), code(`fed by ${output}`), code(update)),
  );
  byId("summary").replaceChildren(
    section("Model", model.figures.map(pair)),
    section("Unsupported operators", unsupported),
    section("Host kernels", operatorCounts(withRole("host"))),
    section("Inputs", ports("an input").map(link)),
    section("Outputs", ports("an output").map(link)),
    section("State", carried),
    section("Operators", operatorCounts(cards)),
    section("Metadata", model.metadata.map(pair)),
  );
}

function details(card) {
  const sources = card.sources.map(([kind, name, location]) =>
    element("div", "source", span(kind), code(name), location && code(location)),
  );
  const macs = card.macs ? [["multiply-accumulates", card.macs]] : [];
  const elsewhere = model.stages
    .filter((stage) => stage !== card.stage && stage.title !== "Source" && card.sources.length)
    .map((stage) => {
      const links = counterparts(card, stage).map(link);
      const none = element("p", "", "Nothing: it is folded away, or only changes a view.");
      return section(`In ${stage.title}`, links.length ? links : [none]);
    });
  return [
    element("h3", card.role, card.title),
    code(card.result),
    section(sources.length > 1 ? `${sources.length} source nodes` : "Source node", sources),
    section("Facts", [...macs, ...card.facts].map(pair)),
    section("Reads from", card.operands.map(link)),
    section("Read by", card.readers.map(link)),
    ...elsewhere,
  ];
}

function help() {
  const keys = [
    ["click", "select a card"],
    ["drag, scroll", "move"],
    ["Ctrl + scroll, + \u2212 0", "zoom"],
    ["/, Enter", "find, go to the next"],
    ["\u2191 \u2193", "follow an edge"],
    ["Esc", "clear"],
  ];
  const colours = Object.entries(ROLES).map(([role, text]) => element("div", `link ${role}`, span(text)));
  const far = element("p", "", "A dashed stub is an edge too long to draw. Select its card to follow it.");
  return [section("Getting about", keys.map(pair)), section("Colours", [...colours, far])];
}

// Events.

function onDrag(target, handle) {
  target.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const ending = new AbortController();
    addEventListener("pointermove", handle, { signal: ending.signal });
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, () => ending.abort(), { signal: ending.signal });
    }
  });
}

function goToMapPoint(event) {
  const frame = byId("map").getBoundingClientRect();
  view.scrollTo(
    ((event.clientX - frame.left) / frame.width) * view.scrollWidth - view.clientWidth / 2,
    ((event.clientY - frame.top) / frame.height) * view.scrollHeight - view.clientHeight / 2,
  );
}

const toggleFit = () => zoomTo(state.scale === 1 ? fittingScale() : 1);
const follow = (side) => state.selected[side][0] && goTo(state.selected[side][0]);

function clear() {
  find("");
  select(null);
  view.focus();
}

function onKey(event) {
  const inSearch = { Enter: () => nextMatch(event.shiftKey ? -1 : 1), Escape: clear };
  const inGraph = {
    "/": () => byId("search").select(),
    "+": () => zoomTo(state.scale * ZOOM_STEP),
    "-": () => zoomTo(state.scale / ZOOM_STEP),
    0: toggleFit,
    Escape: clear,
    ArrowUp: state.selected && (() => follow("operands")),
    ArrowDown: state.selected && (() => follow("readers")),
  };
  const action = (event.target === byId("search") ? inSearch : inGraph)[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

function onWheel(event) {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  const amount = Math.min(Math.max(-event.deltaY / 100, -0.25), 0.25);
  zoomTo(state.scale * Math.exp(amount), [event.clientX, event.clientY]);
}

function start() {
  document.title = `${model.name} \u2013 Ferrule`;
  byId("name").textContent = byId("name").title = model.name;
  for (const stage of model.stages) {
    index(stage);
    const count = stage.cards.filter((card) => card.op).length.toLocaleString("en");
    stage.tab = button("", () => show(stage), stage.title, element("small", "", count));
    byId("stages").append(stage.tab);
  }
  const clicks = {
    next: () => nextMatch(1),
    previous: () => nextMatch(-1),
    larger: () => zoomTo(state.scale * ZOOM_STEP),
    smaller: () => zoomTo(state.scale / ZOOM_STEP),
    scale: toggleFit,
    map: goToMapPoint,
  };
  for (const [id, action] of Object.entries(clicks)) byId(id).addEventListener("click", action);
  byId("search").addEventListener("input", (event) => find(event.target.value));
  view.addEventListener("scroll", drawWindow);
  view.addEventListener("wheel", onWheel, { passive: false });
  onDrag(byId("extent"), (event) => view.scrollBy(-event.movementX, -event.movementY));
  onDrag(byId("map"), goToMapPoint);
  addEventListener("keydown", onKey);
  addEventListener("resize", () => (drawMap(), drawWindow()));
  show(model.stages.at(-1));
  view.focus();
}

start();
