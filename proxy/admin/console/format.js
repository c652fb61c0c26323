// Numbers and times, as people read them. Times are in the browser's zone.

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const LARGE_SUM = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const SMALL_SUM = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

export const NONE = "–";

export const count = (number) => WHOLE.format(Number(number));
export const compact = (number) => COMPACT.format(Number(number));
export const plural = (number, noun) => `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function money(amount) {
  const number = Number(amount);
  return (number > 0 && number < 0.1 ? SMALL_SUM : LARGE_SUM).format(number);
}

export function percent(part, whole) {
  const share = whole > 0 ? (100 * part) / whole : 0;
  return `${share > 0 && share < 10 ? share.toFixed(1) : Math.round(share)}%`;
}

export function duration(milliseconds) {
  if (milliseconds === null || milliseconds === undefined) return NONE;
  const number = Number(milliseconds);
  if (number >= 1000) return `${Number((number / 1000).toPrecision(3))} s`;
  return `${number < 10 ? Number(number.toFixed(1)) : Math.round(number)} ms`;
}

export function clock(time, withSeconds = true) {
  return new Date(time).toLocaleTimeString("en-GB").slice(0, withSeconds ? 8 : 5);
}

export function moment(time) {
  const [then, now] = [new Date(time), new Date()];
  if (then.toDateString() === now.toDateString()) return clock(time);
  const year = then.getFullYear() === now.getFullYear() ? undefined : "numeric";
  return `${then.toLocaleDateString("en-GB", { day: "numeric", month: "short", year })}, ${clock(time)}`;
}
