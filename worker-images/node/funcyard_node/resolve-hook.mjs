// Lets `import` find the packages that dependencies.js installed outside the app's folder.

let fallbackUrl = "";

/** @param {string} url */
export function initialize(url) {
  fallbackUrl = url;
}

/** @type {import("node:module").ResolveHook} */
export async function resolve(specifier, context, nextResolve) {
  try {
    return await nextResolve(specifier, context);
  } catch (error) {
    const { code } = /** @type {NodeJS.ErrnoException} */ (error);
    if (code !== "ERR_MODULE_NOT_FOUND" || /^[./]/.test(specifier)) throw error;
    try {
      return await nextResolve(specifier, { ...context, parentURL: fallbackUrl });
    } catch {
      throw error;
    }
  }
}
