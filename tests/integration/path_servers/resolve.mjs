// Reads request targets, one a line, and prints for each the paths that Node programs route by.
import { readFileSync } from "node:fs";
import { posix } from "node:path";
import { unescape } from "node:querystring";

const origin = "http://example.com";
for (const target of readFileSync(0, "utf8").split("\n").slice(0, -1)) {
  const paths = [];
  for (const parts of [[target, origin], [origin + target]]) {
    if (!URL.canParse(...parts)) continue;
    const { pathname } = new URL(...parts);
    paths.push(pathname, posix.normalize(unescape(pathname)));
  }
  console.log(JSON.stringify(paths));
}
