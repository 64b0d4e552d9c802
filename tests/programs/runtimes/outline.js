// outline.js FILE: prints what TypeScript's parser finds in a script, as JSON: each function's name, lines and the names
// that it calls, and the names of the functions that are only ever called by name.
"use strict";
const ts = require("/usr/share/nodejs/typescript");

const file = ts.createSourceFile("script.js", require("fs").readFileSync(process.argv[2], "utf8"), ts.ScriptTarget.Latest, true);
const lineOf = (position) => file.getLineAndCharacterOfPosition(position).line + 1;
const functions = [];
const declared = new Set();
const passed = new Set();

function visit(node, within) {
    if (ts.isFunctionLike(node) || node === file) {
        within = { name: node.name?.text ?? null, first: lineOf(node.getStart()), last: lineOf(node.end), calls: [] };
        functions.push(within);
    } else if (ts.isIdentifier(node)) {
        const parent = node.parent;
        if (ts.isFunctionDeclaration(parent)) declared.add(node.text);
        else if ((ts.isCallExpression(parent) || ts.isNewExpression(parent)) && parent.expression === node) within.calls.push(node.text);
        else passed.add(node.text);
    }
    ts.forEachChild(node, (child) => visit(child, within));
}

visit(file, null);
console.log(JSON.stringify({ functions, direct: [...declared].filter((name) => !passed.has(name)) }));
