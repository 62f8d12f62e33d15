import * as v from "valibot";

const MAX_TOOLS = 512;
// A name, and perhaps a rule in brackets that may hold commas and spaces, as in Bash(git diff:*).
const ENTRY = /[^\s,(]+(?:\((?:[^()]|\([^()]*\))*\)?)?/g;
const ALL = /^\s*(?:\*|all|all tools|inherit)\s*$/i;
const Switches = v.record(v.string(), v.pipe(v.string(), v.regex(/^(?:true|false)$/i)));

/** Tools as people list them: with commas or spaces, as a list, or as a map of names to true and false. */
export const ToolList: v.GenericSchema<unknown, string[]> = v.pipe(
  v.unknown(),
  v.transform((given) =>
    typeof given === "string" ? [given] : !Array.isArray(given) && v.is(Switches, given) ? entriesOf(given) : given,
  ),
  v.array(v.string("must be a list of tools, like read, grep"), "must be a list of tools, like read, grep"),
  v.transform((items) => [...new Set(items.flatMap((item) => (ALL.test(item) ? "*" : (item.match(ENTRY) ?? []))))]),
  v.transform((names) => names.filter((name) => name.toLowerCase() !== "none")),
  v.maxLength(MAX_TOOLS, `must have at most ${MAX_TOOLS} entries`),
);

/** A map that switches some tool off changes the default set. One that does not is the whole set. */
function entriesOf(switches: Record<string, string>): string[] {
  const entries = Object.entries(switches).map(([name, value]) => ({ name, isOn: value.toLowerCase() === "true" }));
  const isChange = entries.some(({ isOn }) => !isOn) && !entries.some(({ name, isOn }) => name === "*" && !isOn);
  return entries.flatMap(({ name, isOn }) => (isOn ? (isChange ? `+${name}` : name) : name === "*" ? [] : `-${name}`));
}
