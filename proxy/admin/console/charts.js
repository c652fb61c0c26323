// Charts over time, drawn as SVG. The pointer or the arrow keys pick a step, and the legend reads it out.

import { fill, h, svg } from "./dom.js";
import { clock } from "./format.js";

const HEIGHT = 148;
const MARGIN = { top: 8, right: 4, bottom: 22, left: 48 };
const WIDTH_PER_LABEL = 80;
const ROUND = [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10];
const KEYS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

/** Returns a chart. A series is {label, tone, of}, where `of` takes a step's figures. Bars are stacked. */
export function chart({ title, kind, series, format, nothing }, signal) {
  const [legend, caption] = [h("div", { class: "legend" }), h("span", { class: "muted" })];
  const plot = h("div", {
    class: "plot",
    tabindex: 0,
    role: "group",
    "aria-label": `${title}. Arrow keys pick a time.`,
  });
  let traffic,
    picked = null;

  const pick = (position) => {
    picked = position === null ? null : Math.max(0, Math.min(traffic.steps.length - 1, position));
    draw();
  };
  const stepWidth = () => (plot.clientWidth - MARGIN.left - MARGIN.right) / traffic.steps.length;

  function draw() {
    if (!traffic || !plot.clientWidth) return;
    const figures = picked === null ? traffic.total : traffic.steps[picked];
    fill(caption, picked === null ? "" : clock(figures.time, traffic.step_seconds < 60));
    fill(
      legend,
      series.map(({ label, tone, of }) => h("span", { class: tone }, label, h("b", {}, format(of(figures))))),
    );
    const values = traffic.steps.map((step) =>
      series.map(({ of }) => (of(step) === null ? null : Number(of(step)))),
    );
    const peak = Math.max(...values.map((each) => (kind === "bars" ? sum(each) : Math.max(...each))));
    const scale = scaleOf(peak, stepWidth());
    const marks = kind === "bars" ? bars(values, series, scale) : lines(values, series, scale);
    const band = picked === null ? [] : svg("rect", { class: "band", ...scale.column(picked) });
    const labels = timeLabels(traffic, scale);
    const picture = svg(
      "svg",
      { height: HEIGHT, "aria-hidden": "true" },
      band,
      grid(scale, plot.clientWidth, format, peak),
      labels,
      marks,
    );
    fill(plot, picture, !peak && h("p", {}, nothing));
  }

  plot.addEventListener("pointermove", (event) => {
    if (traffic)
      pick(Math.floor((event.clientX - plot.getBoundingClientRect().left - MARGIN.left) / stepWidth()));
  });
  plot.addEventListener("keydown", (event) => {
    if (!traffic || !(event.key in KEYS)) return;
    event.preventDefault();
    pick((picked ?? traffic.steps.length) + KEYS[event.key]);
  });
  for (const leaving of ["pointerleave", "blur"]) plot.addEventListener(leaving, () => pick(null));
  const observer = new ResizeObserver(() => requestAnimationFrame(draw));
  observer.observe(plot);
  signal.addEventListener("abort", () => observer.disconnect());

  const head = h("header", { class: "card-head" }, h("h2", {}, title), caption, legend);
  const update = (latest) => {
    traffic = latest;
    pick(picked);
  };
  return { element: h("section", { class: "card" }, head, plot), update };
}

function sum(numbers) {
  return numbers.reduce((total, each) => total + each, 0);
}

function scaleOf(peak, stepWidth) {
  // The middle line falls on a round number too.
  const power = 10 ** Math.floor(Math.log10(Math.max(1, peak / 2)));
  const top = 2 * power * ROUND.find((each) => Number.isInteger(each * power) && 2 * each * power >= peak);
  const height = HEIGHT - MARGIN.top - MARGIN.bottom;
  return {
    top,
    stepWidth,
    x: (position) => MARGIN.left + (position + 0.5) * stepWidth,
    y: (value) => MARGIN.top + height * (1 - value / top),
    column: (position) => ({
      x: MARGIN.left + position * stepWidth,
      y: MARGIN.top,
      width: stepWidth,
      height,
    }),
  };
}

function grid({ top, y }, width, format, peak) {
  return (peak ? [0, top / 2, top] : [0]).flatMap((value) => [
    svg("line", { class: "rule", x1: MARGIN.left, x2: width - MARGIN.right, y1: y(value), y2: y(value) }),
    svg("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, value ? format(value) : "0"),
  ]);
}

function timeLabels({ steps, step_seconds: seconds }, { x, stepWidth }) {
  const least = (seconds * WIDTH_PER_LABEL) / stepWidth / 60;
  const minutes = [1, 2, 5, 10, 15, 30, 60, 120, 240, 360, 720].find((each) => each >= least) ?? 1440;
  return steps.flatMap(({ time }, position) => {
    const isRound = Date.parse(time) % (minutes * 60_000) === 0;
    const fits = (steps.length - position) * stepWidth > WIDTH_PER_LABEL / 4;
    return isRound && fits
      ? svg("text", { x: x(position), y: HEIGHT - 4, "text-anchor": "middle" }, clock(time, false))
      : [];
  });
}

function bars(values, series, { x, y, stepWidth }) {
  const width = Math.max(1, stepWidth * 0.72);
  return values.flatMap((stack, position) =>
    stack.flatMap((value, layer) => {
      const height = Math.max(1, y(0) - y(value));
      const place = { x: x(position) - width / 2, y: y(sum(stack.slice(0, layer))) - height, width, height };
      return value > 0 ? svg("rect", { class: `bar ${series[layer].tone}`, rx: 1, ...place }) : [];
    }),
  );
}

function lines(values, series, { x, y }) {
  return series.flatMap(({ tone }, layer) => {
    const has = (position) => (values[position]?.[layer] ?? null) !== null;
    const points = values.flatMap((each, at) => (has(at) ? { at, x: x(at), y: y(each[layer]) } : []));
    const path = points.map((point) => `${has(point.at - 1) ? "L" : "M"}${point.x} ${point.y}`).join("");
    const lonely = points.filter(({ at }) => !has(at - 1) && !has(at + 1));
    const dots = lonely.map((point) =>
      svg("circle", { class: `bar ${tone}`, cx: point.x, cy: point.y, r: 2.5 }),
    );
    return [svg("path", { class: `line ${tone}`, d: path }), ...dots];
  });
}

export function sparkline(counts) {
  const peak = Math.max(1, ...counts);
  const points = counts.map(
    (each, position) => `${(100 * position) / (counts.length - 1)},${21 - (19 * each) / peak}`,
  );
  const attributes = {
    class: "spark",
    viewBox: "0 0 100 22",
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  return svg("svg", attributes, svg("polyline", { class: "line accent", points: points.join(" ") }));
}
