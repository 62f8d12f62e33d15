// Writes the part of docs/commands.md that follows its marker, from the commands' own help.
import { readFileSync, writeFileSync } from "node:fs";
import { Config } from "@oclif/core";

const PAGE = "docs/commands.md";
const MARKER = "<!-- Generated from here on by: npm run generate -->";

const config = await Config.load(process.cwd());
const commands = config.commands.toSorted((a, b) => a.id.localeCompare(b.id, "en"));

/** The page's introduction describes --json. */
const flagsOf = (command) => Object.values(command.flags).filter(({ name, hidden }) => name !== "json" && !hidden);
const takes = (command, flags) => flags.every(({ name }) => name in command.flags);

const meshFlags = flagsOf(config.findCommand("link"));
const spawnFlags = flagsOf(config.findCommand("spawn")).filter((flag) => !takes(config.findCommand("link"), [flag]));
const seatFlags = spawnFlags.filter((flag) => takes(config.findCommand("restart"), [flag]));
const newSeatFlags = spawnFlags.filter((flag) => takes(config.findCommand("run"), [flag]) && !seatFlags.includes(flag));

/** Flags that several commands take, and that are listed once. */
const groups = [
  { title: "Seat flags", flags: seatFlags },
  { title: "New seat flags", flags: newSeatFlags },
  { title: "Mesh flags", flags: meshFlags },
];

const code = (text) => `\`${text}\``;
const list = (items) => new Intl.ListFormat("en-GB").format(items);
const linkTo = (title) => `[${title.toLowerCase()}](#${title.toLowerCase().replaceAll(" ", "-")})`;

function table(rows) {
  const lines = rows.map(([what, meaning]) => `| ${code(what)} | ${meaning.replaceAll("|", "\\|")} |`);
  return rows.length > 0 && ["| You give | Meaning |", "| --- | --- |", ...lines].join("\n");
}

function argumentOf({ name, required }, isLastOfMany) {
  const text = name.toUpperCase() + (isLastOfMany ? "..." : "");
  return required ? text : `[${text}]`;
}

function flagRow({ name, char, allowNo, helpValue, options, multiple, summary }) {
  const value = helpValue ?? options?.join(" or ");
  const flag = `${char ? `-${char}, ` : ""}--${allowNo ? "[no-]" : ""}${name}`;
  return [value ? `${flag} ${value}${multiple ? "..." : ""}` : flag, summary];
}

function commandSection(command) {
  const args = Object.values(command.args).map((arg, index, all) => [
    argumentOf(arg, command.strict === false && index === all.length - 1),
    arg.options ? `${arg.description}: ${arg.options.join(", ")}` : arg.description,
  ]);
  const shared = groups.filter(({ flags }) => takes(command, flags));
  const isListed = ({ name, summary }) =>
    shared.some(({ flags }) => flags.some((flag) => flag.name === name && flag.summary === summary));
  const own = flagsOf(command).filter((flag) => !isListed(flag));
  const examples = (command.examples ?? []).map((example) => example.replaceAll("<%= config.bin %>", config.bin));
  const usage = [config.bin, command.id, ...args.map(([name]) => name)].join(" ");
  return [
    `### ${command.id}`,
    [`${command.summary}.`, command.description].filter(Boolean).join(" "),
    ["```sh", ...(examples.length > 0 ? examples : [usage]), "```"].join("\n"),
    table([...args, ...own.map(flagRow)]),
    shared.length > 0 && `It takes ${list(shared.map(({ title }) => `the ${linkTo(title)}`))}.`,
  ];
}

function groupSection({ title, flags }) {
  const users = commands.filter((command) => takes(command, flags)).map(({ id }) => code(id));
  return [`## ${title}`, `${list(users)} take these.`, table(flags.map(flagRow))];
}

const [introduction] = readFileSync(PAGE, "utf8").split(MARKER);
const parts = [
  introduction + MARKER,
  "## The commands",
  "Arguments are listed in their order, and optional ones are in square brackets. A default is in round brackets.",
  ...commands.flatMap(commandSection),
  ...groups.flatMap(groupSection),
];
writeFileSync(PAGE, `${parts.filter(Boolean).join("\n\n")}\n`);
