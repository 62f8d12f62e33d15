// Writes the part of docs/commands.md that follows its marker, from the commands' own help.
import { readFileSync, writeFileSync } from "node:fs";
import { stripVTControlCharacters } from "node:util";
import { CommandHelp, Config } from "@oclif/core";

const PAGE = "docs/commands.md";
const MARKER = "<!-- Generated from here on by: npm run generate -->";

const config = await Config.load(process.cwd());
const sections = config.commands
  .toSorted((a, b) => a.id.localeCompare(b.id, "en"))
  .map((command) => {
    const help = new CommandHelp(command, config, { maxWidth: 116 }).generate();
    return `## ${command.id}\n\n${command.summary}.\n\n\`\`\`\n${stripVTControlCharacters(help)}\n\`\`\`\n`;
  });
const [introduction] = readFileSync(PAGE, "utf8").split(MARKER);
writeFileSync(PAGE, [`${introduction}${MARKER}\n`, ...sections].join("\n"));
