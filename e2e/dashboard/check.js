// Type-checks the chart's dashboards against Grafana's schema. Each becomes a TypeScript literal,
// since only a literal is checked for unknown keys.
import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import ts from "typescript";

const DASHBOARDS = "../../charts/halfmq-operator/dashboards";

/** @param {string} json @returns {string} the type errors, one per line */
function typeErrors(json) {
  const source = `import type { DashboardJson } from "./schema";\nexport const d: DashboardJson = ${json};`;
  writeFileSync("generated.ts", source);
  const program = ts.createProgram(["generated.ts"], {
    strict: true,
    skipLibCheck: true,
    module: ts.ModuleKind.Preserve,
    target: ts.ScriptTarget.ES2022,
  });
  return ts
    .getPreEmitDiagnostics(program)
    .map((error) => ts.flattenDiagnosticMessageText(error.messageText, "\n"))
    .join("\n");
}

const files = readdirSync(DASHBOARDS);
assert.notEqual(files.length, 0);

for (const file of files) {
  const json = readFileSync(`${DASHBOARDS}/${file}`, "utf8");

  test(`${file} fits Grafana's schema`, () => {
    JSON.parse(json);
    assert.equal(typeErrors(json), "");
  });

  test(`${file} would not fit with a misspelt key or value`, () => {
    assert.match(typeErrors(json.replace('"gridPos"', '"gridPoz"')), /gridPoz/);
    assert.match(typeErrors(json.replace('"bottom"', '"botom"')), /botom/);
  });
}
