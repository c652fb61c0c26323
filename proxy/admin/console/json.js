// JSON.parse rounds large numbers, and an approver must see the very digits that will be sent.

const TOKEN = /["[\]{}]|[^\s",:[\]{}]+/g;
const WORDS = { true: true, false: false, null: null };

/** A number that JavaScript would not write back as it came. */
export class Literal {
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }

  valueOf() {
    return Number(this.text);
  }
}

export function parse(text) {
  JSON.parse(text); // This throws for invalid JSON, so the code below need not check.
  const tokens = tokensIn(text);
  const next = () => tokens.next().value;
  const read = (token) => {
    if (token === "[") {
      const items = [];
      for (let item = next(); item !== "]"; item = next()) items.push(read(item));
      return items;
    }
    if (token === "{") {
      const members = Object.create(null); // So that `__proto__` is a key like any other.
      for (let key = next(); key !== "}"; key = next()) members[JSON.parse(key)] = read(next());
      return members;
    }
    if (token[0] === '"') return JSON.parse(token);
    if (token in WORDS) return WORDS[token];
    return String(Number(token)) === token ? Number(token) : new Literal(token);
  };
  return read(next());
}

function* tokensIn(text) {
  const token = new RegExp(TOKEN);
  for (let match; (match = token.exec(text));) {
    if (match[0] === '"') {
      let end = token.lastIndex;
      while (text[end] !== '"') end += text[end] === "\\" ? 2 : 1;
      token.lastIndex = end + 1;
    }
    yield text.slice(match.index, token.lastIndex);
  }
}

export function isObject(text) {
  try {
    JSON.parse(text);
  } catch {
    return false;
  }
  return text.startsWith("{");
}

export function isContainer(value) {
  return typeof value === "object" && value !== null && !(value instanceof Literal);
}

export function stringify(value) {
  if (!isContainer(value)) return value instanceof Literal ? value.text : JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(stringify).join(", ")}]`;
  const members = Object.entries(value).map(([key, each]) => `${JSON.stringify(key)}: ${stringify(each)}`);
  return `{${members.join(", ")}}`;
}
