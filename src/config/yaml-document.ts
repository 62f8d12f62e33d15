import * as v from "valibot";
import { type Document, isMap, isNode, isPair, isScalar, LineCounter, parseDocument, visit } from "yaml";
import { type ErrorCode, Failure } from "../api/errors.ts";

/** What looks right to a person, and means something else to YAML. */
const TRAPS: [RegExp, advice: string][] = [
  [
    /^[ \t]*(?:(?:subscribe|allowSubscribe|allowPublish|quiet|muted):[ \t]+(?:\[(?:[^\]\n"']*,)?[ \t]*)?|-[ \t]+)#[\w-]+[\w.*>, #\]-]*$/m,
    'an unquoted # starts a comment in YAML. Write general or "#general"',
  ],
  [/^ *(?:- ?)?(?:[\w-]+:)?\u00a0/m, "this line has a no-break space. Retype it with plain spaces"],
  [/^```/, "this is a Markdown fence. Remove it, and the one at the end"],
];

/** YAML that a person wrote, whose every problem is reported as `file:line: cause`. */
export class YamlDocument {
  readonly #code: ErrorCode;
  readonly #path: string;
  readonly #lines = new LineCounter();
  readonly #document: Document;

  /** Under the keys in `mapsOfNames`, a key with nothing after it still names something, and reads as null. */
  constructor(code: ErrorCode, path: string, text: string, mapsOfNames: string[] = []) {
    this.#code = code;
    this.#path = path;
    // The failsafe schema keeps `name: 007` and `role: no` as typed. Our schemas convert what is not text.
    this.#document = parseDocument(text, {
      lineCounter: this.#lines,
      prettyErrors: false,
      schema: "failsafe",
      merge: true,
    });
    const outsideBlocks = this.#withoutBlockText(text);
    for (const [pattern, advice] of TRAPS) {
      const found = pattern.exec(outsideBlocks);
      if (found) throw new Failure(this.#code, this.#at(found.index, advice));
    }
    const [error] = this.#document.errors;
    if (error) throw new Failure(this.#code, this.#at(error.pos[0], error.message));
    // `role:` with nothing after it means the same as leaving the line out.
    visit(this.#document, {
      Pair: (_, pair, ancestors) => {
        if (!isUnset(pair.value)) return undefined;
        const owner = ancestors.at(-2);
        if (!isPair(owner) || !mapsOfNames.includes(String(owner.key))) return visit.REMOVE;
        pair.value = null;
        return undefined;
      },
    });
  }

  parse<T>(schema: v.GenericSchema<unknown, T>): T {
    const result = v.safeParse(schema, this.#document.toJS() || {});
    if (result.success) return result.output;
    const problems = result.issues.map((issue) => this.problem(issue.path?.map(({ key }) => key) ?? [], issue.message));
    throw new Failure(this.#code, problems.slice(0, 10).join("\n"));
  }

  problem(keys: readonly unknown[], message: string): string {
    const key = keys.findLast((each) => typeof each === "string");
    return this.#at(this.#offsetOf(keys), key ? `${key}: ${message}` : message);
  }

  #at(offset: number, message: string): string {
    return `${this.#path}:${this.#lines.linePos(offset).line}: ${message.replace(/([^.?)])$/, "$1.")}`;
  }

  #offsetOf(keys: readonly unknown[]): number {
    if (keys.length === 0) return 0;
    const parent = this.#document.getIn(keys.slice(0, -1), true);
    const pair = isMap(parent) ? parent.items.find(({ key }) => isScalar(key) && key.value === keys.at(-1)) : undefined;
    const node = pair?.key ?? this.#document.getIn(keys, true);
    return isNode(node) && node.range ? node.range[0] : this.#offsetOf(keys.slice(0, -1));
  }

  /** Blanks multi-line values, in which a # is only text. */
  #withoutBlockText(text: string): string {
    let rest = text;
    visit(this.#document, {
      Scalar: (_, { type, range }) => {
        if (!type?.startsWith("BLOCK") || !range) return;
        rest = rest.slice(0, range[0]) + "\n".repeat(range[1] - range[0]) + rest.slice(range[1]);
      },
    });
    return rest;
  }
}

function isUnset(node: unknown): boolean {
  return node === null || (isScalar(node) && node.type === "PLAIN" && ["", "~", "null"].includes(String(node.value)));
}
