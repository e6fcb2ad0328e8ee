// Numbers, sizes and times, as people read and type them.

export const count = (number) => number.toLocaleString("en-US");
export const pad = (number, width = 2) => String(number).padStart(width, "0");

export function clock(seconds) {
  const whole = Math.floor(seconds);
  const minutes = Math.floor(whole / 60);
  const head = minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${pad(minutes % 60)}`;
  return `${head}:${pad(whole % 60)}`;
}

/** A time with its tenths: "7.5 s" in the first minute, and then "1:07.5". */
export function moment(seconds) {
  const tenths = Math.round(seconds * 10);
  return tenths < 600 ? `${(tenths / 10).toFixed(1)} s` : `${clock(tenths / 10)}.${tenths % 10}`;
}

export function size(bytes) {
  const step = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return `${Number((bytes / 1000 ** step).toPrecision(3))} ${["B", "kB", "MB", "GB"][step]}`;
}

/** A decimal with a point or a comma. NaN for "1,200", which could be either of two numbers. */
export function parseNumber(text) {
  const isDecimal = /^(\d*\.?\d+|\d+,\d{1,2})$/.test(text.trim());
  return isDecimal ? Number(text.replace(",", ".")) : Number.NaN;
}

/** The seconds in "90", "1.5 s", "1:30", "1:02:03.5" or "1h 2m 3s". NaN for anything else. */
export function parseTime(text) {
  const typed = text.toLowerCase().replace(/\s/g, "");
  const onClock = /^(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]\d(?:[.,]\d+)?)$/.exec(typed);
  const inUnits = /^(?:([\d.,]+)h)?(?:([\d.,]+)m(?:in)?)?(?:([\d.,]+)(?:s|secs?)?)?$/.exec(typed);
  if (!typed || !(onClock || inUnits)) return Number.NaN;
  const fields = onClock ? onClock.map((field) => field?.replace(",", ".")) : inUnits;
  return fields.slice(1).reduce((total, field) => 60 * total + parseNumber(field ?? "0"), 0);
}
