"use strict";
// The patterns that package.json's "main" may hold. Node's own glob needs version 22.

const fs = require("node:fs");
const path = require("node:path");

/**
 * The files that match, as absolute paths. A folder stands for every file below it.
 * @param {string} directory
 * @param {string} pattern
 */
function glob(directory, pattern) {
  const found = alternatives(pattern).flatMap((one) => {
    const segments = one.split("/").filter(Boolean);
    const isFolder = stat(path.join(directory, one))?.isDirectory();
    if (isFolder) segments.push("**");
    if (segments.at(-1) === "**") segments.push("*");
    return walk(directory, segments);
  });
  return [...new Set(found)];
}

/**
 * @param {string} pattern
 * @returns {string[]}
 */
function alternatives(pattern) {
  const braces = /\{([^{}]*,[^{}]*)\}/.exec(pattern);
  if (!braces) return [pattern];
  const [before, after] = [
    pattern.slice(0, braces.index),
    pattern.slice(braces.index + braces[0].length),
  ];
  return braces[1].split(",").flatMap((choice) => alternatives(before + choice + after));
}

/**
 * @param {string} place
 * @param {string[]} segments
 * @returns {string[]}
 */
function walk(place, segments) {
  const [segment, ...rest] = segments;
  if (segment === undefined) return stat(place)?.isFile() ? [place] : [];
  if (!/[*?[(]/.test(segment)) return walk(path.join(place, segment), rest);
  if (!stat(place)?.isDirectory()) return [];
  const entries = fs
    .readdirSync(place, { withFileTypes: true })
    .filter(({ name }) => !name.startsWith("."))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  if (segment === "**") {
    const folders = entries.filter((entry) => entry.isDirectory() && entry.name !== "node_modules");
    const below = folders.flatMap(({ name }) => walk(path.join(place, name), segments));
    return [...walk(place, rest), ...below];
  }
  const matcher = new RegExp(`^${toSource(segment)}$`);
  return entries
    .filter(({ name }) => matcher.test(name))
    .flatMap(({ name }) => walk(path.join(place, name), rest));
}

/**
 * One path segment as a regular expression.
 * @param {string} segment
 * @returns {string}
 */
function toSource(segment) {
  if (!segment) return "";
  const group = /^([!@?*+]?)\(([^()]*)\)(.*)/.exec(segment);
  if (group) {
    const choices = `(?:${group[2].split("|").map(toSource).join("|")})`;
    const rest = toSource(group[3]);
    if (group[1] === "!") return `(?!${choices}${rest}$).*${rest}`;
    return choices + group[1].replace("@", "") + rest;
  }
  const set = /^\[([!^]?)([^\]]+)\](.*)/.exec(segment);
  if (set) return `[${set[1] && "^"}${set[2]}]${toSource(set[3])}`;
  const first = { "*": ".*", "?": "." }[segment[0]] ?? segment[0].replace(/\W/, "\\$&");
  return first + toSource(segment.slice(1));
}

/** @param {string} place */
function stat(place) {
  return fs.existsSync(place) ? fs.statSync(place) : undefined;
}

module.exports = { glob };
