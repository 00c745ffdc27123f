"use strict";

const dataOf = (card) => JSON.parse(card.querySelector("script").textContent);

// Charts are drawn as they come near, so that a long page opens at once.

function draw(card) {
  nearby.unobserve(card);
  const { data, layout } = dataOf(card);
  const house = {
    font: { family: "system-ui, sans-serif", size: 12, color: "#1f2933" },
    margin: { l: 4, r: 12, t: 24, b: 4 },
    showlegend: false,
  };
  Plotly.react(card.querySelector(".plot"), data, { ...house, ...layout }, { responsive: true, displayModeBar: false });
}

const charts = document.querySelectorAll(".chart");
const nearby = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && draw(entry.target)),
  { rootMargin: "600px" },
);
charts.forEach((card) => nearby.observe(card));
addEventListener("beforeprint", () => charts.forEach(draw));

// Tables

const FIRST_ROWS = 12, MORE_ROWS = 100;

function scaled(value, units) {
  const rounded = Number(value.toPrecision(3));
  const power = units.findLastIndex((_, each) => each === 0 || rounded >= 1000 ** each);
  return `${rounded / 1000 ** power} ${units[power]}`;
}

const FORMATS = {
  text: String,
  lines: String,
  id: String,
  count: (value) => value.toLocaleString("en"),
  bytes: (value) => scaled(value, ["B", "kB", "MB", "GB", "TB", "PB"]),
  flops: (value) => scaled(value, ["", "k", "M", "G", "T", "P", "E"]).trim(),
  ns: (value) => scaled(value, ["ns", "µs", "ms", "s"]),
  ratio: (value) => `${value.toFixed(2)}×`,
  share: (value) => `${(100 * value).toFixed(1)}%`,
  change: (value) => `${value < 0 ? "−" : "+"}${Math.abs(100 * value).toFixed(2)}%`,
};

const TEXTS = ["text", "lines"];
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

// Shows the command that writes a graph's page, below the graph's row, and copies it where the browser allows that.
function offerCommand(line, key) {
  const command = `${document.body.dataset.command} ${quoted(key)}`;
  document.querySelector("tr.command")?.remove();
  const cell = element("td", { className: "text", colSpan: line.cells.length });
  const note = element("span", { className: "note", textContent: "Run this command to write the graph's page." });
  cell.append(element("code", { textContent: command }), note);
  line.after(element("tr", { className: "command" }));
  line.nextSibling.append(cell);
  navigator.clipboard?.writeText(command).then(() => note.prepend("Copied. "), () => {});
}

// Returns a function that shows only the rows with all the words of a query, and says how many those are.
function setUpSheet(card) {
  const { columns, rows, graphs } = dataOf(card);
  const [search, head, body, more, status] = ["input", "thead tr", "tbody", ".tools button", "[role=status]"].map(
    (selector) => card.querySelector(selector),
  );
  const section = card.closest("section")?.id ?? "";
  const entries = rows.map((cells, at) => {
    const words = cells.filter((_, column) => [...TEXTS, "id"].includes(columns[column][1]));
    const [key, link] = graphs[at] ?? [];
    return { cells, key, link, text: [search ? "" : (key ?? section), ...words].join(" ").toLowerCase() };
  });
  const offersCommands = entries.some(({ key, link }) => key && !link);
  let limit = FIRST_ROWS, found = entries, words = [];

  function addLine({ cells, key, link }) {
    const line = body.insertRow();
    columns.forEach(([heading, unit], at) => {
      const cell = Object.assign(line.insertCell(), { className: unit });
      const textContent = cells[at] === null ? "" : FORMATS[unit](cells[at]);
      cell.append(at === 0 && link ? element("a", { href: link, textContent }) : textContent);
      cell.normalize();
      cell.dataset.heading = heading;
    });
    const last = offersCommands && line.insertCell();
    if (last && !link) last.append(element("button", { textContent: "Copy command", onclick: () => offerCommand(line, key) }));
  }

  function show() {
    found = entries.filter(({ text }) => words.every((word) => text.includes(word)));
    body.replaceChildren();
    found.slice(0, limit).forEach(addLine);
    more.hidden = found.length <= limit;
    status.textContent = `${FORMATS.count(body.rows.length)} of ${FORMATS.count(found.length)}`;
  }

  function sortBy(at, header) {
    const first = TEXTS.includes(columns[at][1]) ? "ascending" : "descending";
    const second = first === "ascending" ? "descending" : "ascending";
    const order = header.getAttribute("aria-sort") === first ? second : first;
    for (const other of head.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", order);
    const sign = order === "ascending" ? 1 : -1;
    const compare = (a, b) => (a === null) - (b === null) || sign * ((a > b) - (a < b));
    entries.sort((one, other) => compare(one.cells[at], other.cells[at]));
    show();
  }

  function filter(query) {
    words = query.toLowerCase().split(/\s+/);
    show();
    return found.length;
  }

  columns.forEach(([heading, unit], at) => {
    const header = head.appendChild(element("th", { className: unit }));
    header.append(element("button", { textContent: heading }));
    header.onclick = () => sortBy(at, header);
  });
  if (offersCommands) head.append(element("th"));
  status.parentElement.hidden = rows.length <= FIRST_ROWS;
  if (search) Object.assign(search, { hidden: rows.length <= FIRST_ROWS, oninput: () => filter(search.value) });
  more.onclick = () => {
    limit += MORE_ROWS;
    show();
  };
  show();
  return filter;
}

const filters = new Map([...document.querySelectorAll(".sheet")].map((card) => [card, setUpSheet(card)]));

// The one search of a lake's page. While it has a query, the page shows only the rows that match.

function setUpLakeSearch(place) {
  const [search, status] = place.children;
  search.oninput = () => {
    const query = search.value.trim();
    let total = 0;
    for (const card of document.querySelectorAll("section .sheet")) {
      const count = filters.get(card)(query);
      card.hidden = !count;
      total += count;
    }
    document.body.classList.toggle("searching", Boolean(query));
    status.textContent = query && `${FORMATS.count(total)} ${total === 1 ? "match" : "matches"}`;
  };
  // A browser fills the box in again when one comes back from a graph's page.
  addEventListener("pageshow", search.oninput);
}

document.querySelectorAll(".lake-search").forEach(setUpLakeSearch);

// Drawings

const LEGIBLE_ZOOM = 0.75, MOST_ZOOM = 3;

function setUpCanvas(card) {
  const [frame, extent, drawings] = [".window", ".extent", ".drawings"].map((selector) => card.querySelector(selector));
  // Drawings wrap at the width of the frame. A wider one sticks out.
  const widths = [...drawings.children].map((svg) => svg.width.baseVal.value);
  const wrap = widths.length === 1 ? widths[0] : frame.clientWidth / LEGIBLE_ZOOM - 30;
  drawings.style.width = `${wrap}px`;
  const [width, height] = [Math.max(wrap, ...widths), drawings.offsetHeight];
  const fitting = () => Math.min(1, frame.clientWidth / width);
  let zoom = 1;

  // The point at (x, y) in the frame stays where it is.
  function zoomTo(wanted, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
    const next = Math.min(MOST_ZOOM, Math.max(fitting() / 4, wanted));
    const [left, top] = [frame.scrollLeft + x, frame.scrollTop + y].map((place) => (place * next) / zoom);
    zoom = next;
    drawings.style.transform = `scale(${zoom})`;
    Object.assign(extent.style, { width: `${Math.floor(width * zoom)}px`, height: `${height * zoom}px` });
    frame.scrollTo(left - x, top - y);
  }

  card.querySelector(".in").onclick = () => zoomTo(zoom * 1.5);
  card.querySelector(".out").onclick = () => zoomTo(zoom / 1.5);
  card.querySelector(".fit").onclick = () => zoomTo(fitting(), 0, 0);
  frame.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = frame.getBoundingClientRect();
    zoomTo(zoom * Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
  };
  extent.onmousedown = (event) => event.preventDefault();
  extent.onmousemove = (event) => event.buttons === 1 && frame.scrollBy(-event.movementX, -event.movementY);
  zoomTo(Math.max(fitting(), LEGIBLE_ZOOM), 0, 0);
  if (widths.length === 1) frame.scrollLeft = (frame.scrollWidth - frame.clientWidth) / 2;
}

document.querySelectorAll(".canvas").forEach(setUpCanvas);
