import { MANAGED_FOLDERS, OLDEST_NODE, SYSTEM_FOLDERS } from "./programs.ts";

// Takes the Node and the entry file of today, which an upgrade may remove, and a command. It runs that with the first Node
// that works. Under a version manager cotal-pi moves with Node, so it is looked for again too.
const LAUNCHER = [
  "node=$1 entry=$2; shift 2; IFS=:",
  `for folder in "\${node%/*}" $PATH ${MANAGED_FOLDERS.map((folder) => `"$HOME"/${folder.replace(" ", "' '")}`).join(" ")} ${SYSTEM_FOLDERS.join(" ")}`,
  `do "$folder/node" -e 'process.exit(+(process.versions.node.localeCompare("${OLDEST_NODE}","en",{numeric:true})<0))' 2>/dev/null || continue`,
  '[ -f "$entry" ] && PATH=$PATH:$folder exec "$folder/node" "$entry" "$@"',
  'found=$(PATH=$folder:$PATH && command -v cotal-pi) && PATH=$folder:$PATH exec "$found" "$@"',
  "missing=cotal-pi; done",
  `echo "Cannot find \${missing:-Node ${OLDEST_NODE} or newer}. Install it, then run: cotal-pi up" >&2; exit 127`,
].join("; ");

/** A command line that runs one of our commands later, when Node or cotal-pi may have moved. */
export function lastingCommand({ node, entry }: { node: string; entry: string }, verb: string): string[] {
  return ["/bin/sh", "-c", LAUNCHER, "cotal-pi", node, entry, verb];
}
