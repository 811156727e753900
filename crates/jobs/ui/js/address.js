// Addresses have the form `#/section/name?query`. A name may hold any character, so it is always encoded.

/** @typedef {{section: string, name: string | undefined, query: URLSearchParams}} Address */

/**
 * @param {string} section
 * @param {string} [name]
 */
export function addressOf(section, name) {
  return name === undefined ? `#/${section}` : `#/${section}/${encodeURIComponent(name)}`;
}

/** @returns {Address} */
export function currentAddress() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, ...rest] = path.split("/");
  return { section: section || "jobs", name: decode(rest.join("/")) || undefined, query: new URLSearchParams(query) };
}

/**
 * The current address with other values in its query. `null` removes one.
 * @param {Record<string, string | number | null>} changes
 */
export function addressWith(changes) {
  const { section, name, query } = currentAddress();
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) query.delete(key);
    else query.set(key, String(value));
  }
  return addressOf(section, name) + (query.size > 0 ? `?${query}` : "");
}

/**
 * An address that was typed may have a `%` that stands for itself.
 * @param {string} text
 */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
