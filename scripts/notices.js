// The package has no dependencies, because its libraries are bundled. This credits them, and lists them for audits.
import { globSync, readFileSync } from "node:fs";

/** The folders of the packages whose code esbuild has put in a bundle. */
export function packagesIn({ metafile }) {
  const inputs = Object.values(metafile.outputs).flatMap(({ inputs }) => Object.entries(inputs));
  return inputs.flatMap(([file, { bytesInOutput }]) =>
    bytesInOutput > 0 ? (/^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(file) ?? []) : [],
  );
}

/** The licences of the packages in these folders. A text that several share stands once. */
export function noticesOf(folders) {
  const sharing = Map.groupBy(read(folders), ({ folder }) =>
    globSync(`${folder}/{LICEN[CS]E,[Ll]icen[cs]e,NOTICE}*`)
      .sort()
      .map((file) => readFileSync(file, "utf8").trim())
      .join("\n\n"),
  );
  const heading = ({ name, version, license }) => `${name} ${version} (${license})`;
  return [...sharing].map(([text, packages]) => `${packages.map(heading).join("\n")}\n\n${text}`).join("\n\n----\n\n");
}

/** The same with our own licence first, as a comment for the end of a file that is copied by itself. */
export function noticeComment(folders) {
  return `${noticesOf([".", ...folders]).replace(/^/gm, "// ")}\n`;
}

/** A bill of materials in the CycloneDX format. */
export function sbomOf(folders) {
  const component = ({ name, version, license }) => ({
    type: "library",
    name,
    version,
    purl: `pkg:npm/${name.replace("@", "%40")}@${version}`,
    licenses: [{ expression: license }],
  });
  return {
    bomFormat: "CycloneDX",
    specVersion: "1.5",
    version: 1,
    metadata: { component: { ...component(read(["."])[0]), type: "application" } },
    components: read(folders).map(component),
  };
}

/** One version of a package may be installed in several folders. */
function read(folders) {
  const packages = [...new Set(folders)]
    .sort((a, b) => (a < b ? -1 : 1))
    .map((folder) => ({ ...JSON.parse(readFileSync(`${folder}/package.json`, "utf8")), folder }));
  return [...new Map(packages.map((each) => [`${each.name}@${each.version}`, each])).values()];
}
