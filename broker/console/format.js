// Numbers, times and bytes as people read them.

const NONE = "–";
const SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
/** Characters that show nothing, or turn the text around them. */
const UNSEEN = /(?![\t\n])[\p{Cc}\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]/gu;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const MAX_INDENT = 32;
const MAX_DUMP_BYTES = 16384;

/** @param {string} text */
export const visible = (text) => text.replace(UNSEEN, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** @param {number | null | undefined} value */
export const whole = (value) => value?.toLocaleString("en") ?? NONE;

/** @param {number} value */
export const compact = (value) => COMPACT.format(value);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const step = count < 1 ? 0 : Math.min(units.length - 1, Math.floor(Math.log2(count) / 10));
  return `${SHORT.format(count / 1024 ** step)} ${units[step]}`;
}

/** @param {number} us */
export function duration(us) {
  /** @type {[string, number][]} */
  const units = [["d", 864e8], ["h", 36e8], ["min", 6e7], ["s", 1e6], ["ms", 1e3]];
  const [unit, size] = units.find(([, size]) => us >= size) ?? ["µs", 1];
  return `${SHORT.format(us / size)} ${unit}`;
}

/** In the browser's time zone. @param {number} ms */
export function moment(ms) {
  const date = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  if (ms < 0) return NONE;
  return Number.isNaN(date.getTime()) ? `${ms} ms` : date.toISOString().replace("T", " ").replace("Z", "");
}

/**
 * Indents JSON and leaves other text alone. It moves tokens, since parsing would round large numbers.
 * @param {string} text
 */
export function indented(text) {
  if (!/^\s*[{[]/.test(text)) return text;
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  /** @param {number} change */
  const line = (change) => `\n${"  ".repeat(Math.min(MAX_INDENT, (depth += change)))}`;
  const tokens = (text.match(JSON_TOKEN) ?? []).map((token) => {
    if (token === "{" || token === "[") return token + line(1);
    if (token === "}" || token === "]") return line(-1) + token;
    return token === "," ? token + line(0) : token === ":" ? ": " : token;
  });
  return tokens.join("");
}

/** @param {string} raw One character for each byte. */
export const hex = (raw) => Array.from(raw, (char) => char.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");

/** @param {string} raw One character for each byte. */
export function hexDump(raw) {
  const lines = [];
  for (let at = 0; at < Math.min(raw.length, MAX_DUMP_BYTES); at += 16) {
    const part = raw.slice(at, at + 16);
    lines.push(`${at.toString(16).padStart(4, "0")}  ${hex(part).padEnd(47)}  ${part.replace(/[^ -~]/g, ".")}`);
  }
  if (raw.length > MAX_DUMP_BYTES) lines.push(`and ${bytes(raw.length - MAX_DUMP_BYTES)} more`);
  return lines.join("\n");
}
