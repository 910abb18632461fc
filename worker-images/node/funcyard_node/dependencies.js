"use strict";
// Installs what a package lacks, outside the app's folder, which is the user's or read-only.

const { execFile } = require("node:child_process");
const { createHash } = require("node:crypto");
const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const { pathToFileURL } = require("node:url");
const { promisify } = require("node:util");

// The model for function.json apps, which commonly have no "@azure/functions" at run time.
const V3_NAME = "azure-functions-v3";
const LOCK_STALE_MS = 15_000;
const NPM_TIMEOUT_MS = 8 * 60_000;
// Options that load the app's own code, which npm would not find from its folder.
const PRELOADS = /(^|\s)(-r|--require|--import|--(experimental-)?loader)(=|\s+)("[^"]*"|\S+)/g;

/** @typedef {(level: string, message: string) => void} Log */

/** The app needs a package that is not there and could not be installed. */
class DependenciesMissing extends Error {}

/**
 * Makes all of package.json's dependencies importable, or says why it could not.
 * @param {string} appDirectory
 * @param {Record<string, any>} manifest
 * @param {string} store
 * @param {Log} log
 * @returns {Promise<string>} The reason, or "".
 */
async function supplyDependencies(appDirectory, manifest, store, log) {
  const missing = Object.keys(manifest.dependencies ?? {}).filter(
    (name) => !isInstalled(name, appDirectory),
  );
  if (!missing.length) return "";
  const lack = `The app has no node_modules for ${missing.join(", ")}`;
  try {
    const announce = () => log("warning", `${lack}. Installing them, which delays its start.`);
    resolveAlsoFrom(await install(installFiles(appDirectory, manifest), store, announce));
    return "";
  } catch (error) {
    if (!(error instanceof DependenciesMissing)) throw error;
    return `${lack}, and ${error.message} Run \`npm install\` and ship node_modules with the app.`;
  }
}

/**
 * @param {string} store
 * @param {Log} log
 * @returns {Promise<{setup(): void}>}
 */
async function v3Library(store, log) {
  if (isInstalled(V3_NAME, __dirname)) {
    return require(V3_NAME);
  }
  const files = { "package.json": fs.readFileSync(path.join(__dirname, "package.json"), "utf8") };
  const announce = () => log("information", "Installing the v3 programming model, once.");
  const directory = await install(files, store, announce).catch((error) => {
    throw new DependenciesMissing(
      `Apps with function.json files need version 3 of @azure/functions, and ${error.message}`,
    );
  });
  return require(path.join(directory, "node_modules", V3_NAME));
}

/**
 * @param {string} name
 * @param {string} directory Where the package would be required from.
 */
function isInstalled(name, directory) {
  const searched = Module.createRequire(path.join(directory, "-")).resolve.paths("-") ?? [];
  return searched.some((folder) => fs.existsSync(path.join(folder, name)));
}

/**
 * @param {string} appDirectory
 * @param {Record<string, any>} manifest
 */
function installFiles(appDirectory, manifest) {
  // The app's own scripts, such as a build on install, would not find its sources.
  /** @type {Record<string, any>} */
  const copy = { ...manifest, scripts: undefined, dependencies: { ...manifest.dependencies } };
  const extras = [".npmrc", "package-lock.json"];
  for (const [name, source] of Object.entries(copy.dependencies)) {
    const local = /^(?:file:|(?=\.\.?\/))(.*)/.exec(source);
    if (!local) continue;
    copy.dependencies[name] = `file:${path.resolve(appDirectory, local[1])}`;
    extras.length = 1; // the lock file names the old path
  }
  /** @type {Record<string, string>} */
  const files = { "package.json": JSON.stringify(copy) };
  for (const name of extras) {
    const file = path.join(appDirectory, name);
    if (fs.existsSync(file)) files[name] = fs.readFileSync(file, "utf8");
  }
  return files;
}

/**
 * The folder in which these files have been given their node_modules, by any worker.
 * @param {Record<string, string>} files
 * @param {string} store
 * @param {() => void} announce
 */
async function install(files, store, announce) {
  const identity = JSON.stringify([files, process.versions.modules, process.arch]);
  const digest = createHash("sha256").update(identity).digest("hex").slice(0, 16);
  const target = path.join(store, `node-${digest}`);
  const lock = `${target}.lock`;
  fs.mkdirSync(store, { recursive: true });
  while (!fs.existsSync(target) && !takeLock(lock)) await sleep(100);
  if (fs.existsSync(target)) return target;
  const beat = setInterval(() => fs.writeFileSync(lock, ""), LOCK_STALE_MS / 5);
  // Renamed when whole, so that a killed worker leaves no half-installed packages in use.
  const scratch = fs.mkdtempSync(`${target}.`);
  try {
    announce();
    for (const [name, text] of Object.entries(files))
      fs.writeFileSync(path.join(scratch, name), text);
    await npmInstall(scratch);
    if (!fs.existsSync(target)) fs.renameSync(scratch, target);
    return target;
  } finally {
    clearInterval(beat);
    for (const place of [scratch, lock]) fs.rmSync(place, { recursive: true, force: true });
  }
}

/** @param {string} lock */
function takeLock(lock) {
  const held = fs.statSync(lock, { throwIfNoEntry: false });
  if (held && Date.now() - held.mtimeMs > LOCK_STALE_MS) fs.rmSync(lock, { force: true });
  try {
    fs.writeFileSync(lock, "", { flag: "wx" });
    return true;
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error).code === "EEXIST") return false;
    throw error;
  }
}

/** @param {string} cwd */
async function npmInstall(cwd) {
  // Where there is no route to a registry, npm's own retries would take many minutes.
  const options =
    "--omit=dev --install-links --no-audit --no-fund --no-update-notifier --fetch-retries=0 --fetch-timeout=60000";
  const args = ["install", "--loglevel=error", ...options.split(" ")];
  try {
    const env = { ...process.env, NODE_OPTIONS: process.env.NODE_OPTIONS?.replace(PRELOADS, "") };
    const options = { cwd, env, timeout: NPM_TIMEOUT_MS, maxBuffer: 16 << 20 };
    await promisify(execFile)("npm", args, options);
  } catch (error) {
    const { code, stderr } = /** @type {{code?: unknown, stderr?: string}} */ (error);
    if (code === "ENOENT") throw new DependenciesMissing("npm is not installed.");
    const lines = (stderr ?? "").split("\n").map((line) => line.replace(/^npm (error|ERR!) ?/, ""));
    const said = lines
      .filter(Boolean)
      .slice(0, 4)
      .join("; ")
      .replace(/\/\/[^/\s]*@/g, "//");
    throw new DependenciesMissing(`\`npm install\` failed (${said || "it timed out"}).`);
  }
}

/** @param {string} directory */
function resolveAlsoFrom(directory) {
  const folders = [process.env.NODE_PATH, path.join(directory, "node_modules")];
  process.env.NODE_PATH = folders.filter(Boolean).join(path.delimiter);
  /** @type {any} */ (Module)._initPaths();
  // `import` does not read NODE_PATH.
  const data = pathToFileURL(path.join(directory, "package.json")).href;
  Module.register(pathToFileURL(path.join(__dirname, "resolve-hook.mjs")), { data });
}

module.exports = { DependenciesMissing, supplyDependencies, v3Library };
