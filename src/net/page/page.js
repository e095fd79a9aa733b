// Names are the program's own text, so everything is shown through textContent.
"use strict";

const PERIOD_MS = 1000;
const HISTORY_S = 120;
const SVG = "http://www.w3.org/2000/svg";

const byId = (id) => document.getElementById(id);
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

function duration(ns) {
  const [size, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([size]) => ns >= size) ?? [1, "ns"];
  return `${Number((ns / size).toPrecision(3))} ${unit}`;
}

const orDash = (value, format) => (value === null ? "–" : format(value));

/** What has happened between two readings of one row. Counts are read one by one, so one may seem to step back. */
function change(now, before, seconds) {
  const rise = (count) => Math.max(0, now[count] - before[count]);
  return {
    handled: rise("handled") / seconds,
    dropped: (rise("dropped") + rise("refused")) / seconds,
    wait: rise("wait_count") ? rise("wait_sum_ns") / rise("wait_count") : null,
    waiting: now.waiting,
  };
}

class Chart {
  constructor(name, format) {
    Object.assign(this, { name, format, svg: document.createElementNS(SVG, "svg") });
    this.svg.setAttribute("viewBox", `0 0 ${HISTORY_S} 1`);
    this.svg.setAttribute("preserveAspectRatio", "none");
    this.scale = Object.assign(document.createElement("div"), { className: "scale" });
    this.scale.append(document.createElement("span"), document.createElement("span"));
    byId(name).append(this.svg, this.scale);
  }

  draw(history) {
    const last = history.at(-1);
    const span = Math.max(10, last.time - history[0].time);
    const top = Math.max(...history.map((point) => point[this.name] ?? 0));
    // A second with nothing to measure breaks the line.
    const runs = [[]];
    for (const point of history) {
      if (point[this.name] === null) {
        runs.push([]);
      } else {
        runs.at(-1).push(`${HISTORY_S * (1 - (last.time - point.time) / span)},${1 - point[this.name] / (top || 1)}`);
      }
    }
    this.svg.replaceChildren(...runs.map((points) => {
      const line = document.createElementNS(SVG, "polyline");
      line.setAttribute("points", points.join(" "));
      return line;
    }));
    byId(this.name).querySelector("b").textContent = orDash(last[this.name], this.format);
    this.scale.firstChild.textContent = `last ${Math.round(span)} s`;
    this.scale.lastChild.textContent = `peak ${this.format(top)}`;
  }
}

/** `describe` gives a row's class, and then its cells. */
function fill(id, rows, describe) {
  byId(id).tBodies[0].replaceChildren(...rows.map((row, index) => {
    const [className, ...cells] = describe(row, index);
    const line = Object.assign(document.createElement("tr"), { className });
    cells.forEach((text) => (line.insertCell().textContent = text));
    line.cells[0].title = cells[0];
    return line;
  }));
}

/** Rows with the same names are told apart by their order. */
function keysOf(rows) {
  const seen = new Map();
  return rows.map((row) => {
    const names = JSON.stringify([row.kind, row.dispatcher, row.name]);
    seen.set(names, (seen.get(names) ?? 0) + 1);
    return names + seen.get(names);
  });
}

const charts = [new Chart("handled", brief), new Chart("waiting", brief), new Chart("wait", duration), new Chart("dropped", brief)];
const view = { sort: "waiting", isReversed: false, isPaused: false };
let history = [];
let previous = null;

function showRates(now) {
  const seconds = previous ? now.time_s - previous.time_s : 0;
  if (seconds > 0) {
    history = history.filter((point) => point.time > now.time_s - HISTORY_S);
    history.push({ time: now.time_s, ...change(now.total, previous.total, seconds) });
    charts.forEach((chart) => chart.draw(history));
  }
  const earlierRows = seconds > 0 ? previous.dispatchers.rows : [];
  const earlier = new Map(keysOf(earlierRows).map((key, index) => [key, earlierRows[index]]));
  const keys = keysOf(now.dispatchers.rows);
  fill("dispatchers", now.dispatchers.rows, (row, index) => {
    const rates = earlier.has(keys[index]) ? change(row, earlier.get(keys[index]), seconds) : { handled: null, wait: null };
    const busy = row.workers ? `${row.busy_workers} of ${row.workers}` : row.kind === "lane" ? row.busy_workers : "–";
    return [row.kind, row.name || "(no name)", busy, whole(row.waiting), orDash(rates.handled, brief), orDash(rates.wait, duration), whole(row.dropped)];
  });
  previous = now;
}

const partOf = (shown, count) => (shown < count ? `${whole(shown)} of ${whole(count)}` : whole(count));

function showState(now) {
  const { agents, mchains, dispatchers } = now;
  fill("agents", agents.rows, (row) => [
    row.stuck ? "stuck" : "", row.name || row.id, row.dispatcher, whole(row.waiting), whole(row.handled),
    orDash(row.dropped, whole), orDash(row.busy_ns, duration), (row.in_cycle ? "In a cycle of waits: " : "") + (row.doing ?? ""),
  ]);
  fill("mchains", mchains.rows, (row) => ["", row.name || "(no name)", ...[row.waiting, row.handled, row.dropped, row.refused].map((count) => whole(count))]);
  byId("mchain-section").hidden = mchains.count === 0;
  byId("mchain-count").textContent = partOf(mchains.rows.length, mchains.count);
  byId("dispatcher-count").textContent = partOf(dispatchers.rows.length, dispatchers.count);
  byId("agent-count").textContent = partOf(agents.rows.length, agents.found);

  const drops = Object.entries(now.drops).map(([reason, count]) => `${whole(count)} ${reason}`);
  byId("notes").textContent = (drops.length ? `Dead letters so far: ${drops.join(", ")}. ` : "") +
    (now.is_timing ? "" : "Waits are measured once the program calls set_timing(true).");
  showStatus(`${whole(agents.count)} agents, ${agents.stuck ? whole(agents.stuck) : "none"} stuck${now.is_stopping ? ", stopping" : ""}`, agents.stuck > 0);
}

function showStatus(text, isAlarm) {
  Object.assign(byId("status"), { textContent: text, className: isAlarm ? "alarm" : "" });
}

function showSorting() {
  for (const heading of document.querySelectorAll("[data-sort]")) {
    const goesUp = ["name", "dispatcher"].includes(view.sort) !== view.isReversed;
    heading.ariaSort = heading.dataset.sort === view.sort ? (goesUp ? "ascending" : "descending") : null;
  }
}

const queryNow = () => String(new URLSearchParams({ sort: view.sort, find: byId("find").value, ...(view.isReversed && { reverse: "" }) }));
let shownQuery = null;
let wake = () => {};

/** One request at a time. A program that is slow to answer is asked less often, so that looking does not burden it. */
async function follow() {
  for (let due = 0; ; ) {
    const [query, start] = [queryNow(), performance.now()];
    const isDue = start >= due && !view.isPaused && !document.hidden;
    if (isDue || query !== shownQuery) {
      try {
        const now = await (await fetch(`overview.json?${query}`, { signal: AbortSignal.timeout(30000) })).json();
        if (isDue) {
          showRates(now);
        }
        showState(now);
        document.body.className = "";
      } catch {
        showStatus("The program does not answer. This is what it last showed.", true);
        document.body.className = "stale";
        previous = null;
      }
      shownQuery = query;
      due = isDue ? start + Math.max(PERIOD_MS, 2 * (performance.now() - start)) : due;
    } else {
      await new Promise((resolve) => setTimeout((wake = resolve), due > start ? due - start : PERIOD_MS));
    }
  }
}

for (const heading of document.querySelectorAll("[data-sort]")) {
  heading.onclick = () => {
    Object.assign(view, { isReversed: view.sort === heading.dataset.sort && !view.isReversed, sort: heading.dataset.sort });
    showSorting();
    wake();
  };
}
byId("find").oninput = () => wake();
byId("pause").onclick = () => {
  view.isPaused = !view.isPaused;
  byId("pause").textContent = view.isPaused ? "Resume" : "Pause";
  wake();
};
showSorting();
follow();
